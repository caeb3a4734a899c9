use anyhow::Result;
use reqwest::Method;
use tidepool_model::api::{
    ChangeInstance, Explanation, Instance, MigrateInstance, Migration, Phase, PromoteInstance, Role,
};
use tidepool_model::protocol::host::GuestFigures;
use tidepool_model::{Choice, Decision, HostId, PerResource, Resource, check_name};

use super::api::parse;
use super::output::{self, Session, or_blank, or_dash, percent, plain};
use super::promotion;
use crate::wait::{MayWait, Standing, Wait};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List instances. An operator sees every tenant's.
    List,
    /// Say why an instance has its size and its host, or why it is pending.
    Explain {
        /// An instance's id, or the name of one of your clusters for its writer.
        instance: String,
    },
    /// Move an instance to another host. A guest moves live; on the process driver its connections break.
    Migrate {
        /// An instance's id, or the name of one of your clusters for its writer.
        instance: String,
        /// By default the fleet policy chooses.
        #[arg(long)]
        host: Option<HostId>,
        /// If it cannot move live, restart its engine, even if it is a guest or its cluster has opted out.
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        wait: MayWait,
    },
    /// Change an instance.
    #[command(allow_negative_numbers = true)]
    Set {
        /// An instance's id, or the name of one of your clusters for its writer.
        instance: String,
        /// 0 to 15. The lowest is promoted first. Readers in 0 and 1 follow the writer's capacity, and pause with it.
        #[arg(long, value_name = "N")]
        promotion_tier: i64,
    },
    /// Make a reader the writer, in place of one that is lost. For operators.
    Promote {
        /// A reader's id.
        id: String,
        /// Accept that commits may be lost. Without it, the refusal says which.
        #[arg(long)]
        confirm_loss: bool,
        /// You have made sure that the old writer's engine has stopped. Needed if its host is silent.
        #[arg(long)]
        fenced: bool,
        #[command(flatten)]
        wait: MayWait,
    },
}

pub const HEADER: [&str; 11] =
    ["INSTANCE", "CLUSTER", "ROLE", "STATE", "HOST", "ACU", "RESERVED", "USED", "CONNECTIONS", "LAG", "NOTE"];

pub fn row(instance: &Instance) -> [String; 11] {
    let unenforced = (instance.bounds_enforced == Some(false)).then_some("bounds are not enforced");
    [
        instance.id.to_string(),
        instance.cluster_name.clone(),
        match instance.role {
            Role::Writer => instance.role.to_string(),
            Role::Reader => format!("reader, tier {}", instance.promotion_tier),
        },
        instance.state.to_string(),
        or_dash(instance.host.as_ref()),
        instance.capacity_acu.to_string(),
        instance.reserved_acu.to_string(),
        percent(instance.utilization),
        instance.connections.to_string(),
        or_dash(instance.lag_seconds.map(|lag| format!("{lag:.1} s"))),
        or_blank(instance.reason.as_deref().or(unenforced)),
    ]
}

pub fn run(command: Command, session: &Session) -> Result<()> {
    let api = &session.api;
    match command {
        Command::List => session.show_list(&api.pages(&["instances"], &[], usize::MAX)?, HEADER, row),
        Command::Explain { instance } => {
            session.show(&api.get(&["instances", &resolve(instance, session)?, "explain"], &[])?, explain)
        }
        Command::Set { instance, promotion_tier } => {
            let path = ["instances", &resolve(instance, session)?];
            let changed = api.call(Method::PATCH, &path, &ChangeInstance { promotion_tier })?;
            session.show(&changed, |it: Instance| output::table(HEADER, [row(&it)]))
        }
        Command::Promote { id, confirm_loss, fenced, wait } => {
            promotion::force(&id, &PromoteInstance { confirm_loss, fenced }, wait, session)
        }
        Command::Migrate { instance, host, force, wait } => {
            let path = ["instances", &resolve(instance.clone(), session)?, "migrate"];
            let begun = api.call(Method::POST, &path, &MigrateInstance { host, force })?;
            if !wait.is_asked() {
                return session.show(&begun, show_move);
            }
            let Migration { id, .. } = parse(&begun)?;
            let wait = Wait::new(format!("moving {instance}"), wait.timeout, "migrations")?;
            session.conclude(session.follow(wait, ["migrations", &id], begun, move_standing), show_move)
        }
    }
}

fn move_standing(Migration { from, to, phase, error, .. }: Migration) -> Standing {
    match phase {
        Phase::Completed => Standing::Done,
        _ if phase.has_ended() => Standing::Failed(format!("the move to {to} ended as {phase}: {}", or_blank(error))),
        _ => Standing::Underway(format!("{phase}, from {from} to {to}")),
    }
}

fn show_move(Migration { from, to, live, phase, reason, .. }: Migration) -> Result<()> {
    let verb = match phase {
        Phase::Completed => "Moved",
        _ if phase.has_ended() => return Ok(()),
        _ => "Moving",
    };
    output::line(format!("{verb}{} from {from} to {to}. {}", if live { " live" } else { "" }, plain(&reason)))
}

/// An id is never a valid name.
fn resolve(instance_or_cluster: String, session: &Session) -> Result<String> {
    if check_name(&instance_or_cluster).is_err() {
        return Ok(instance_or_cluster);
    }
    let cluster = session.api.get(&["clusters", &instance_or_cluster], &[])?;
    parse(&cluster["instances"][0]["id"])
}

fn explain(explanation: Explanation) -> Result<()> {
    let Explanation {
        instance,
        why_this_size,
        why_not_paused,
        why_pending,
        why_this_host,
        notes,
        sizing,
        guest,
        decision,
    } = explanation;
    let each = |amounts: &PerResource| Resource::ALL.map(|it| format!("{it} {}", amounts[it])).join(", ");
    let sizing = sizing.as_ref();
    let fields = [
        ("instance", format!("{} of {}, {}", instance.id, instance.cluster_name, instance.state)),
        ("size", why_this_size),
        ("demand (ACU)", or_blank(sizing.map(|sizing| each(&sizing.demand_acu)))),
        ("used (ACU)", or_blank(sizing.map(|sizing| each(&sizing.used_acu)))),
        (
            "cache",
            or_blank(sizing.map(|it| format!("{}, with a working set of {}", it.cache_bytes, it.working_set_bytes))),
        ),
        (
            "guest",
            or_blank(guest.map(|it| {
                let GuestFigures { memory_bytes, resident_bytes, dirtied_bytes, volume_bytes } = it;
                format!(
                    "{memory_bytes} plugged, {resident_bytes} resident on its host, {dirtied_bytes} changed a second, \
                     {volume_bytes} on disk"
                )
            })),
        ),
        ("pausing", why_not_paused),
        ("pending", or_blank(why_pending)),
        ("host", or_blank(why_this_host)),
    ];
    output::fields(fields.into_iter().chain(notes.into_iter().map(|note| ("note", note))))?;
    decision.as_ref().map_or(Ok(()), show_decision)
}

pub fn show_decision(Decision { instances, destinations, .. }: &Decision) -> Result<()> {
    for (title, choice) in [("INSTANCES WEIGHED", instances), ("HOSTS WEIGHED", destinations)] {
        let Some(Choice { ranked, filtered, .. }) = choice else { continue };
        let ranked = ranked.iter().map(|it| {
            [it.id.clone(), format!("preference {}, rank {:.3}: {}", it.preference, it.rank, it.meets.join(", "))]
        });
        let filtered = filtered.iter().map(|rule| {
            let more = Some(rule.count.saturating_sub(rule.examples.len())).filter(|more| *more > 0);
            let ids = rule.examples.join(", ") + &or_blank(more.map(|more| format!(" and {more} more")));
            [ids, format!("ruled out: {}", rule.meaning)]
        });
        output::line("")?;
        output::table([title, "RESULT (BEST FIRST: BY PREFERENCE, THEN BY RANK)"], ranked.chain(filtered))?;
    }
    Ok(())
}
