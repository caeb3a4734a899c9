//! What a charter means to the host: what clients may have of an instance, and when it must be awake.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidepool_model::protocol::charter::{Charter, Condition, Duty};
use tidepool_model::protocol::gateway::Service;
use tidepool_model::{Bytes, Span};
use tidepool_platform::secret;

/// Such a reader counts as unused only once its writer has paused, which has then waited for both.
const AFTER_ITS_WRITER: Span = Span(Duration::from_secs(2));

/// Of an engine that runs. It serves nobody under a charter older than `least_revision`.
pub(super) fn service(charter: &Charter, condition: &Condition, least_revision: i64) -> Service {
    let service = match charter.duty {
        Duty::Detach => return Service::Nothing,
        duty if duty != condition.duty || condition.revision < least_revision => return Service::Soon,
        Duty::Write => Service::Writes,
        Duty::Follow => match condition.lag {
            None => return Service::Soon,
            Some(lag) if lag > charter.max_lag => return Service::Nothing,
            Some(_) => Service::Reads,
        },
    };
    condition.storage.filter(|storage| storage.is_full()).map_or(service, |storage| Service::Full(storage.limit))
}

pub(super) fn pause_after(charter: &Charter, of_cluster: Span) -> Span {
    let follows = charter.duty == Duty::Follow && charter.pauses_with_writer;
    if follows { of_cluster.min(AFTER_ITS_WRITER) } else { of_cluster }
}

pub(super) fn is_changing_writer(charter: &Charter) -> bool {
    charter.successor.is_some() || charter.duty == Duty::Detach
}

/// The parts of a charter that somebody waits to see applied. The rest can wait for the next wake.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    duty: Duty,
    password_digest: String,
    restarts: i64,
    storage_limit: Bytes,
}

impl Terms {
    pub(super) fn of(charter: &Charter) -> Self {
        let Charter { duty, restarts, storage_limit, .. } = *charter;
        Self { duty, password_digest: secret::hash(&charter.account.password_hash), restarts, storage_limit }
    }
}

/// Why an instance that was paused under those terms must wake, if it must.
pub(super) fn cause_to_wake(charter: &Charter, paused_under: Option<&Terms>) -> Option<&'static str> {
    let present = Terms::of(charter);
    let before = paused_under.unwrap_or(&present);
    let causes = [
        (is_changing_writer(charter), "its cluster's writer is changing"),
        (present.duty != before.duty, "its role has changed"),
        (present.password_digest != before.password_digest, "the password has changed"),
        (present.restarts != before.restarts, "a restart was asked for"),
        (present.storage_limit != before.storage_limit, "the storage limit has changed"),
    ];
    causes.into_iter().find(|(holds, _)| *holds).map(|(_, cause)| cause)
}

#[cfg(test)]
mod tests {
    use tidepool_model::protocol::charter::{Account, Progress, Storage, TlsIdentity};

    use super::*;

    fn charter(duty: Duty) -> Charter {
        Charter {
            revision: 7,
            cluster: "shop".parse().unwrap(),
            instance: "db".parse().unwrap(),
            server_id: 1,
            duty,
            writer: "db".parse().unwrap(),
            successor: None,
            account: Account { database: "app".into(), username: "app".into(), password_hash: "first".into() },
            identity: TlsIdentity::default(),
            secret: String::new(),
            switchboards: Vec::new(),
            requires_tls: false,
            synchronous: false,
            matches_writer: false,
            pauses_with_writer: true,
            max_lag: Span::seconds(5),
            kept_log: Bytes::gib(1),
            restores: false,
            restarts: 0,
            storage_limit: Bytes::gib(1),
        }
    }

    fn condition(duty: Duty) -> Condition {
        Condition {
            engine_port: 1,
            manager_port: 2,
            revision: 6,
            duty,
            is_switching: false,
            progress: Progress::default(),
            lag: Some(Span::default()),
            current_at: None,
            is_intact: true,
            storage: None,
        }
    }

    #[test]
    fn writes_are_offered_only_when_the_fleet_and_the_engine_agree() {
        let duties = [Duty::Write, Duty::Follow, Duty::Detach];
        for (asked, held) in duties.into_iter().flat_map(|asked| duties.map(|held| (asked, held))) {
            let writes = service(&charter(asked), &condition(held), 6) == Service::Writes;
            assert_eq!(writes, (asked, held) == (Duty::Write, Duty::Write), "{asked} and {held}");
        }
        assert_eq!(service(&charter(Duty::Write), &condition(Duty::Write), 7), Service::Soon);
    }

    #[test]
    fn reads_are_offered_only_within_the_lag() {
        let at = |lag: Option<u64>| {
            service(&charter(Duty::Follow), &Condition { lag: lag.map(Span::seconds), ..condition(Duty::Follow) }, 0)
        };
        assert_eq!([None, Some(5), Some(6)].map(at), [Service::Soon, Service::Reads, Service::Nothing]);
    }

    #[test]
    fn a_full_instance_names_the_limit_that_it_has_reached() {
        let limit = Bytes::mib(64);
        let with = |used| Condition { storage: Some(Storage { used, limit }), ..condition(Duty::Write) };
        assert_eq!(service(&charter(Duty::Write), &with(limit), 0), Service::Full(limit));
        assert_eq!(service(&charter(Duty::Write), &with(Bytes::mib(63)), 0), Service::Writes);
    }

    #[test]
    fn only_a_reader_that_pauses_with_its_writer_does_so_early() {
        let alone = Charter { pauses_with_writer: false, ..charter(Duty::Follow) };
        let after = [charter(Duty::Follow), charter(Duty::Write), alone].map(|it| pause_after(&it, Span::seconds(60)));
        assert_eq!(after, [2, 60, 60].map(Span::seconds));
    }

    #[test]
    fn a_paused_instance_wakes_only_for_what_somebody_waits_for() {
        let terms = Terms::of(&charter(Duty::Follow));
        let wakes = |change: fn(&mut Charter)| {
            let mut changed = Charter { revision: 8, ..charter(Duty::Follow) };
            change(&mut changed);
            cause_to_wake(&changed, Some(&terms)).is_some()
        };
        assert!(wakes(|it| it.successor = Some(it.instance.clone())) && wakes(|it| it.duty = Duty::Write));
        assert!(wakes(|it| it.account.password_hash.push('!')) && wakes(|it| it.restarts += 1));
        assert!(wakes(|it| it.storage_limit = Bytes::gib(2)));
        assert!(!wakes(|it| (it.synchronous, it.max_lag) = (true, Span::seconds(1))));
        assert!(cause_to_wake(&charter(Duty::Detach), None).is_some());
        assert!(cause_to_wake(&charter(Duty::Write), None).is_none());
    }
}
