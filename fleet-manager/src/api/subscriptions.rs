//! A framework's stream of offers and updates. Each line is made from what it has yet to be told, so nothing queues up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use axum::http::header;
use axum::response::IntoResponse;
use tidepool_model::TokenId;
use tidepool_model::api::{FrameworkEvent, Task};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::io::ReaderStream;

use super::auth::Caller;
use super::problem::ApiError;
use super::request::{Body, Named, NoFields};
use super::{Shared, frameworks, job_views};
use crate::control::Control;
use crate::manager::Manager;
use crate::state::TaskKey;
use crate::store::rows::json;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A framework that takes nothing for this long has gone.
const LONGEST_STALL: Duration = Duration::from_secs(10);
const BUFFER: usize = 16 << 10;

/// Subscribe to a framework's offers, and to the changes of its tasks
///
/// The answer is a line of JSON for each event. It ends any earlier subscription, and may itself end at any time.
#[utoipa::path(post, path = "/v1/frameworks/{name}/subscribe", tag = "frameworks", params(("name" = String, Path)),
    responses((status = OK, description = "The events", body = FrameworkEvent, content_type = "application/x-ndjson")))]
pub async fn subscribe(
    manager: Shared,
    caller: Caller,
    Named(name): Named,
    _: Body<NoFields>,
) -> Result<impl IntoResponse, ApiError> {
    let subscription = {
        let mut control = manager.control();
        let (framework, number) =
            (frameworks::find_living(&control.state, &caller, &name)?.seq, control.state.next_number());
        control.market.subscribe(framework, number);
        control.bells.harvest = true;
        Subscription {
            framework,
            number,
            token: caller.token.id.clone(),
            offers: BTreeSet::new(),
            tasks: BTreeMap::new(),
        }
    };
    let (reader, writer) = tokio::io::duplex(BUFFER);
    tokio::spawn(subscription.serve(manager.0, writer));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], axum::body::Body::from_stream(ReaderStream::new(reader))))
}

struct Subscription {
    framework: i64,
    number: i64,
    token: TokenId,
    /// What it has been told of.
    offers: BTreeSet<i64>,
    tasks: BTreeMap<TaskKey, Task>,
}

impl Subscription {
    async fn serve(mut self, manager: Arc<Manager>, writer: DuplexStream) {
        self.keep_telling(&manager, writer).await;
        let mut control = manager.control();
        let now = control.observed.clock;
        control.market.unsubscribe(self.framework, self.number, now);
        control.bells.harvest = true;
    }

    async fn keep_telling(&mut self, manager: &Manager, mut writer: DuplexStream) -> Option<()> {
        let (mut rounds, mut events, mut due) =
            (manager.harvested.subscribe(), vec![FrameworkEvent::Heartbeat], Instant::now());
        while manager.holds_lease() {
            events.extend(self.news(&mut manager.control())?);
            events.extend((events.is_empty() && Instant::now() >= due).then_some(FrameworkEvent::Heartbeat));
            if !events.is_empty() {
                manager.all_stored().await.ok()?;
                let lines: String = events.drain(..).map(|event| json(&event) + "\n").collect();
                timeout(LONGEST_STALL, writer.write_all(lines.as_bytes())).await.ok()?.ok()?;
                due = Instant::now() + HEARTBEAT;
            }
            timeout_at(due, rounds.changed()).await.ok();
        }
        None
    }

    /// `None` once the subscription is over.
    fn news(&mut self, control: &mut Control) -> Option<Vec<FrameworkEvent>> {
        let rescinded = control.market.take_rescinded(self.framework, self.number)?;
        let mut events =
            Vec::from_iter(rescinded.into_iter().map(|(offer, reason)| FrameworkEvent::Rescind { offer, reason }));
        let Control { state, market, .. } = &*control;
        state.access.tokens.get(&self.token).filter(|token| token.is_valid(state.now))?;
        // Updates first, so that a framework knows what has ended when it is offered that room again.
        let told = std::mem::take(&mut self.tasks);
        for entry in state.jobs.launched_by(state.jobs.frameworks.get(&self.framework)?) {
            for (key, task) in entry.each_task() {
                let task = job_views::task(control, key, task);
                if told.get(&key) != Some(&task) {
                    let (job, job_id) = (entry.job.name.clone(), entry.job.id.clone());
                    events.push(FrameworkEvent::Update { job, job_id, task: task.clone() });
                }
                self.tasks.insert(key, task);
            }
        }
        let told = std::mem::take(&mut self.offers);
        for (number, offer) in market.offers_to(self.framework) {
            events.extend(
                (!told.contains(&number)).then(|| FrameworkEvent::Offer { offer: job_views::offer(control, offer) }),
            );
            self.offers.insert(number);
        }
        Some(events)
    }
}
