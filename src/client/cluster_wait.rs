//! `--wait` for a cluster: when it is done, and a password that outlives the wait.

use std::io::{IsTerminal, stderr, stdout};

use anyhow::Result;
use serde_json::Value;
use tidepool_model::Span;
use tidepool_model::api::{Cluster, ClusterStatus, Credentials, Instance, InstanceState, PendingChange, Role};

use super::api::parse;
use super::cluster;
use super::output::{self, Session, or_blank};
use crate::wait::{Interrupted, Standing, Wait, Waited};

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Create,
    Change,
    Restore,
    RotatePassword,
    Restart,
    Delete,
}

/// `begun` is the answer to the request.
pub fn follow(operation: Operation, mut begun: Value, timeout: Option<Span>, session: &Session) -> Result<()> {
    // Not as a whole cluster, so that an answer which this release cannot read still gives up its password.
    let (id, name): (String, String) = (parse(&begun["id"])?, parse(&begun["name"])?);
    let secret = begun.as_object_mut().and_then(|fields| fields.remove("credentials"));
    let (doing, known_as) = match operation {
        Operation::Create => ("creating", &name),
        Operation::Change => ("changing", &name),
        Operation::Restore => ("restoring", &name),
        Operation::RotatePassword => ("rotating the password of", &name),
        Operation::Restart => ("restarting", &name),
        Operation::Delete => ("deleting", &id),
    };
    let wait = Wait::new(format!("{doing} {name}"), timeout, &format!("cluster show {known_as}"))?;

    // The password goes out before the wait, where not even SIGKILL can lose it. In JSON it opens the one document.
    let credentials: Option<Credentials> = secret.as_ref().map(parse).transpose()?;
    match (&secret, &credentials) {
        (Some(secret), _) if session.json => output::line(format!("{{\n  \"credentials\": {secret},"))?,
        (_, Some(it)) => output::fields([("username", it.username.clone()), cluster::password_field(Some(it))])
            .and_then(|()| output::line(""))?,
        _ => {}
    }
    let api = session.api.clone();
    let Waited { last, outcome } = wait.until(begun, move || {
        let document = api.get(&["clusters", &id], &[])?;
        let standing = standing(operation, &parse(&document)?);
        Ok((document, standing))
    });
    // Ctrl-C also ends whatever reads a pipe, perhaps before it has shown anything.
    let is_interrupted = outcome.as_ref().is_err_and(|error| error.is::<Interrupted>());
    if let Some(it) = credentials.filter(|_| is_interrupted && !stdout().is_terminal() && stderr().is_terminal()) {
        crate::tell(output::plain(&format!("The password of {} is {}", it.username, it.password)));
    }
    let shown = if session.json && secret.is_some() {
        output::line(serde_json::to_string_pretty(&last)?.trim_start_matches(['{', '\n']))
    } else {
        session.show(&last, cluster::show)
    };
    outcome.and(shown)
}

fn standing(operation: Operation, cluster: &Cluster) -> Standing {
    let obstacle = match operation {
        Operation::Delete if cluster.status != ClusterStatus::Deleted => {
            return Standing::Failed(format!("{} has been restored meanwhile", cluster.name));
        }
        Operation::Delete => cluster.instances.iter().find(|it| it.state != InstanceState::Stopped).map(describe),
        _ if cluster.status == ClusterStatus::Deleted => {
            return Standing::Failed(format!("{} has been deleted meanwhile", cluster.name));
        }
        _ => unsettled_instance(operation, cluster)
            .or_else(|| pending_change(operation, cluster))
            .or_else(|| not_serving(cluster)),
    };
    obstacle.map_or(Standing::Done, Standing::Underway)
}

fn describe(Instance { id, role, state, reason, .. }: &Instance) -> String {
    let name = if *role == Role::Writer { "the writer".to_owned() } else { format!("the reader {id}") };
    format!("{name} is {state}{}", or_blank(reason.as_ref().map(|reason| format!(": {reason}"))))
}

fn unsettled_instance(operation: Operation, cluster: &Cluster) -> Option<String> {
    let matters = |instance: &&Instance| match operation {
        Operation::RotatePassword => instance.role == Role::Writer,
        Operation::Restart => instance.role == Role::Writer || instance.host.is_some(),
        _ => true,
    };
    let has_settled = |instance: &Instance| match instance.state {
        InstanceState::Paused => cluster.auto_pause_seconds.is_some(),
        state => state == InstanceState::Running,
    };
    cluster.instances.iter().filter(matters).find(|instance| !has_settled(instance)).map(describe)
}

fn pending_change(operation: Operation, cluster: &Cluster) -> Option<String> {
    let is_awaited = |PendingChange { field, needs_restart, .. }: &&PendingChange| match (operation, field.as_str()) {
        (Operation::RotatePassword, field) => field == "password",
        (Operation::Restart, field) => field == "restart",
        // These two wait for the user, so they are shown at the end, and not waited for.
        _ if *needs_restart => false,
        (_, "synchronous") => cluster.readers > 0,
        _ => true,
    };
    cluster.pending_changes.iter().find(is_awaited).map(|change| format!("{}: {}", change.field, change.reason))
}

fn not_serving(cluster: &Cluster) -> Option<String> {
    // No wait makes room, unless the limit has just been raised.
    let stays_full =
        cluster.status == ClusterStatus::StorageFull && cluster.storage_used_bytes >= Some(cluster.storage_limit_bytes);
    (cluster.status != ClusterStatus::Available && !stays_full).then(|| format!("its status is {}", cluster.status))
}
