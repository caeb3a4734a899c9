//! SIGKILL, and a new process at once. Every time counts from the kill.

use std::time::Duration;

use anyhow::Result;
use tidepool_model::EngineKind;
use tidepool_model::settings::Settings;

use crate::figures::Figures;
use crate::fleet::{Fleet, cluster_name, retry};
use crate::{api, census, creation};

const TARGET: Duration = Duration::from_secs(10);

pub async fn measure(fleet: &mut Fleet, figures: &mut Figures) -> Result<()> {
    fleet.expect_no_faults(figures);
    let (term, before) = {
        let mut tally = fleet.stand_ins.tally();
        (tally.is_outage, tally.stopped) = (true, Vec::new());
        (tally.latest_term(), tally.counts)
    };
    let killed = fleet.manager.kill_and_start()?;
    let (meter, number) = (fleet.meter()?, fleet.clusters.len());
    let hosts = async {
        let known = || fleet.stand_ins.tally().hosts_known_since(killed, term + 1);
        fleet.count_up("hosts are known again", fleet.hosts, known).await.map(|()| killed.elapsed())
    };
    let tenants = async {
        let path = format!("/v1/clusters/{}", cluster_name(0));
        retry(&fleet.manager, async || api::send(fleet.tenant_of(0).get(&path)).await).await?;
        let answered = killed.elapsed();
        let create = async || creation::ask(fleet.tenant_of(number), EngineKind::MariaDb, number).await;
        let instance = retry(&fleet.manager, create).await?;
        let running = || usize::from(fleet.stand_ins.tally().homes.contains_key(&instance));
        fleet.count_up("new clusters run", 1, running).await?;
        anyhow::Ok((answered, killed.elapsed(), instance))
    };
    let (known, (answered, placed, instance)) = tokio::try_join!(hosts, tenants)?;
    let (rates, recovered) = (meter.read(fleet)?, known.max(placed));
    fleet.clusters.push(instance);
    let seconds = |time: Duration| format!("{:.1} s", time.as_secs_f64());
    figures.against("recovery from SIGKILL", seconds(recovered), "10 s", recovered <= TARGET);
    let steps = [answered, known, placed].map(seconds).join(", ");
    figures.add("until the API answers, every host is known, a new cluster runs", steps);
    figures.add("CPU while recovering", rates.to_string());

    // Long enough for the new leader to have taken a host for silent.
    tokio::time::sleep(*Settings::default().fleet.silent_after).await;
    fleet.stand_ins.tally().is_outage = false;
    census::take(fleet).await?;
    let mut tally = fleet.stand_ins.tally();
    let (stopped, relieved) = (std::mem::take(&mut tally.stopped), tally.counts.reliefs - before.reliefs);
    let measured = format!("{}, and {relieved} moved off hot hosts", stopped.len());
    figures.against("instances stopped, moved or lost", measured, "0", stopped.is_empty());
    figures.expect_none("instances were disturbed by the restart", stopped);
    Ok(())
}
