//! What `tidepool` sees that present load does not. Hosts have 100 ACU here, and run guests.

use std::time::Duration;

use super::*;

const HOUR: u64 = 3600;

struct Story {
    fleet: Fleet,
    now: Timestamp,
}

fn elastic(name: &str, on: Option<usize>, acu: u32, max: u32) -> Instance {
    Instance { max: Acu::whole(max), ..instance(name, on, acu) }
}

impl Story {
    fn new(hosts: usize, instances: impl IntoIterator<Item = Instance>) -> Self {
        let mut snapshot = with_guests(snapshot(hosts, instances));
        snapshot.now = Timestamp(1 << 40);
        for host in &mut snapshot.hosts {
            (host.size, host.move_bandwidth) = (Acu::whole(100), Bytes::gib(2));
        }
        Self { now: snapshot.now, fleet: Fleet::new(snapshot, &Settings::default()) }
    }

    fn after(&mut self, seconds: u64, sizes: &[(&str, u32)]) -> Round {
        self.now = self.now + Duration::from_secs(seconds);
        self.fleet.advance(self.now);
        for &(name, acu) in sizes {
            let (key, acu) = (self.fleet.key(&name.parse().unwrap()).unwrap(), Acu::whole(acu));
            let (used, dirtied) = (PerResource::default(), Bytes::ZERO);
            self.fleet.measure(key, Reading { reserved: acu, capacity: acu, wanted: acu, used, dirtied });
        }
        self.fleet.round()
    }

    /// In steps too small and too far apart to be a rise or a leap.
    fn creep(&mut self, name: &str, from: u32, to: u32) {
        (from..=to).for_each(|acu| assert_eq!(self.after(60, &[(name, acu)]), Round::default()));
    }

    fn place(&mut self, name: &str) -> String {
        self.fleet.place(&name.parse().unwrap()).unwrap().host.to_string()
    }
}

#[test]
fn a_new_instance_goes_to_the_emptiest_of_hosts_with_no_history() {
    let mut story = Story::new(
        3,
        [instance("a", Some(0), 50), instance("b", Some(2), 10), instance("c", Some(1), 20), instance("new", None, 2)],
    );
    assert_eq!(story.place("new"), "h2");
}

#[test]
fn a_rise_that_would_fill_a_host_is_met_while_the_host_is_still_cool() {
    let mut story = Story::new(
        2,
        [
            instance("still", Some(0), 20),
            Instance { can_converge: false, ..instance("fixed", Some(0), 40) },
            elastic("rising", Some(0), 2, 64),
        ],
    );
    assert_eq!(story.after(60, &[("rising", 6)]), Round::default());
    assert_eq!(story.after(10, &[("rising", 10)]), Round::default());
    let round = story.after(10, &[("rising", 14)]);
    assert_eq!(round.moves.len(), 1);
    let reason = &round.moves[0].to.reason;
    assert!(reason.starts_with("h0 is filling: its instances are likely to need 109 of 100 ACU"), "{reason}");
}

#[test]
fn a_hot_host_is_left_alone_after_a_step_a_short_rise_or_a_rise_that_its_range_will_stop() {
    let residents = |max| [instance("still", Some(0), 80), elastic("a", Some(0), 2, max)];
    let mut step = Story::new(2, residents(64));
    for (seconds, acu) in [(60, 3), (1, 6), (1, 11), (50, 12)] {
        assert_eq!(step.after(seconds, &[("a", acu)]), Round::default(), "at {acu}");
    }
    let mut capped = Story::new(2, residents(14));
    for acu in [5, 8, 11, 14] {
        assert_eq!(capped.after(10, &[("a", acu)]), Round::default(), "at {acu}");
    }

    // With nowhere to go it is explained, until the rise has paused.
    let mut ended = Story::new(1, residents(64));
    ended.after(10, &[("a", 5)]);
    assert!(ended.after(10, &[("a", 8)]).stuck[&host(0).id].reason.contains("is filling"));
    assert_eq!(ended.after(30, &[]), Round::default());
}

#[test]
fn a_full_host_sees_what_its_instances_want_and_cannot_have() {
    let starved = Instance { wanted: Acu::whole(60), ..elastic("starved", Some(0), 30, 64) };
    assert_eq!(Story::new(2, [instance("still", Some(0), 60), starved]).after(2, &[]).moves.len(), 1);
}

#[test]
fn a_host_keeps_room_for_a_leap_that_it_has_seen() {
    let moves_at_85 = |has_leapt| {
        let mut story = Story::new(2, [elastic("slow", Some(0), 20, 90), elastic("sudden", Some(0), 1, 64)]);
        if has_leapt {
            story.after(60, &[("sudden", 64)]);
            story.after(60, &[("sudden", 1)]);
        }
        (21..=84).map(|acu| story.after(60, &[("slow", acu)]).moves.len()).sum::<usize>()
    };
    assert_eq!([moves_at_85(false), moves_at_85(true)], [0, 1]);
}

#[test]
fn instances_that_peak_together_are_kept_apart() {
    for (partner, stranger, apart) in [("a", "b", "h1"), ("b", "a", "h0")] {
        let mut story =
            Story::new(2, [elastic("a", Some(0), 1, 64), elastic("b", Some(1), 1, 64), elastic("new", None, 1, 64)]);
        for busy in [&[partner, "new"][..], &[stranger]] {
            story.after(4 * HOUR, &[]);
            busy.iter().for_each(|name| story.creep(name, 2, 55));
            busy.iter().for_each(|name| drop(story.after(60, &[(name, 1)])));
        }
        assert_eq!(story.place("new"), apart);
    }
}

#[test]
fn a_peak_that_is_recalled_counts_and_is_forgotten_after_a_week() {
    let host_after = |days: u64| {
        let mut story =
            Story::new(2, [elastic("wild", Some(0), 1, 100), instance("calm", Some(1), 10), instance("new", None, 10)]);
        let mut peaks = Peaks::default();
        peaks.record(Duration::from_secs(9 * HOUR), Duration::from_secs(3 * HOUR), Acu::whole(95));
        story.fleet.recall(story.fleet.key(&"wild".parse().unwrap()).unwrap(), story.now, &peaks);
        story.after(days * 24 * HOUR, &[]);
        story.place("new")
    };
    assert_eq!([0, 6, 7, 400].map(host_after), ["h1", "h1", "h0", "h0"]);
}

#[test]
fn an_instance_in_the_middle_of_its_rise_stays_since_it_could_not_grow_on_the_way() {
    let residents = [instance("steady", Some(0), 45), elastic("rising", Some(0), 30, 64)];
    let mut story = Story::new(2, residents);
    story.after(10, &[("rising", 33)]);
    assert_eq!(moves(&story.after(10, &[("rising", 36)])), ["steady to h1"]);
}

#[test]
fn heat_is_not_merely_moved_to_another_host() {
    let fixed = |name, on, acu| Instance { can_converge: false, ..instance(name, Some(on), acu) };
    let round = Story::new(
        2,
        [
            fixed("a", 0, 97),
            instance("b", Some(0), 3),
            Instance { wanted: Acu::whole(99), max: Acu::whole(99), ..fixed("c", 1, 90) },
        ],
    )
    .after(2, &[]);
    assert_eq!(moves(&round), [""; 0]);
    assert!(round.stuck[&host(0).id].reason.contains("would gain too little for the cost of a move (1)"));
}

#[test]
fn peaks_fall_in_every_quarter_of_an_hour_that_they_touch() {
    let (mut peaks, minutes) = (Peaks::default(), |minutes: u64| Duration::from_secs(60 * minutes));
    peaks.record(minutes(50), minutes(20), Acu::whole(4));
    peaks.record(minutes(20), minutes(0), Acu::whole(1));
    assert_eq!(peaks.0, [1, 4, 4, 4].map(Acu::whole));
    peaks.record(minutes(100_000), minutes(50), Acu::STEP);
    assert_eq!(peaks.0.len(), 7 * 96);
}

#[test]
fn no_preference_sends_an_instance_to_a_host_that_it_would_fill() {
    let fixed = |name, on, acu| Instance { can_converge: false, ..instance(name, Some(on), acu) };
    let eager = Instance { wanted: Acu::whole(90), max: Acu::whole(90), ..fixed("eager", 2, 70) };
    let mut story = Story::new(3, [fixed("a", 0, 80), instance("mover", Some(0), 20), eager]);
    story.fleet.set_host(Host { failed_lately: true, ..story.fleet.hosts[1].clone() });
    assert_eq!(moves(&story.after(2, &[])), ["mover to h1"]);
}

#[test]
fn a_very_large_host_that_is_full_of_the_smallest_instances_is_relieved() {
    let least = Acu::STEP;
    let tiny = |number| Instance { reserved: least, wanted: least, ..instance(&format!("i{number}"), Some(0), 1) };
    let mut fleet = with_guests(snapshot(2, (0..4096).map(tiny)));
    fleet.hosts.iter_mut().for_each(|host| (host.size, host.move_bandwidth) = (Acu::whole(2048), Bytes::gib(2)));
    assert_eq!(Fleet::new(fleet, &Settings::default()).round().moves.len(), 1);
}

#[test]
fn no_connection_is_broken_for_a_host_that_is_only_likely_to_fill() {
    let round = |reserved, connections| {
        let eager = Instance { wanted: Acu::whole(12), max: Acu::whole(12), ..instance("eager", Some(0), reserved) };
        let residents = [instance("still", Some(0), 10), eager].map(|it| Instance { connections, ..it });
        Fleet::new(snapshot(2, residents), &Settings::default()).round()
    };
    assert!(round(4, 1).stuck[&host(0).id].reason.contains("has connections to break"));
    assert_eq!([round(4, 0).moves.len(), round(9, 1).moves.len()], [1, 1]);
}
