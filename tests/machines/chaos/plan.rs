//! What a seed decides: which faults come together, at what, when and for how long.

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::operator::Change;

/// A round has one fault of each at most. They strike in this order, so that none takes away a later one's target.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Area {
    Instance,
    Agent,
    Gateway,
    Follower,
    Storage,
    Host,
    Control,
}

macro_rules! faults {
    ($($area:ident: $($fault:ident),+;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault { $($($fault),+),+ }

        impl Fault {
            pub const ALL: &[Self] = &[$($(Self::$fault),+),+];

            fn area(self) -> Area {
                match self { $($(Self::$fault)|+ => Area::$area),+ }
            }
        }
    };
}

faults! {
    Instance: KillEngine, StopEngine, KillInstanceManager, StopInstanceManager;
    Agent: KillAgent, StopAgent, FillAgentsDisk;
    Gateway: KillGateway, StopGateway, CutGatewayFromManagers, CutGatewayFromHost;
    Follower: KillFollower, StopFollower;
    Storage: FillVolumes;
    Host: KillHost, StopHost, CutHostFromManagers, CutHostFromAll, KillHostUntilFenced, CutHostUntilFenced;
    Control: KillLeader, StopLeader, CutLeaderFromStore, RestartStore, KillStore, FillStoresDisk;
}

impl Fault {
    pub fn deposes_the_leader(self) -> bool {
        matches!(self, Self::KillLeader | Self::StopLeader | Self::CutLeaderFromStore)
    }

    pub fn lasts_until_fenced(self) -> bool {
        matches!(self, Self::KillHostUntilFenced | Self::CutHostUntilFenced)
    }
}

/// Each fault and change has a number that picks its target from those that there are by then.
#[derive(Debug, PartialEq)]
pub struct Round {
    /// One just before the faults, and one during them.
    pub changes: [(Change, usize); 2],
    /// With the wait before each.
    pub faults: Vec<(Fault, usize, Duration)>,
    /// From the last of them until they are mended. Some outlast `fleet.silent_after`.
    pub length: Duration,
}

/// Faults are dealt from one shuffled deck after another, so every kind comes before any is repeated much.
pub fn rounds(seed: u64, faults: usize) -> Vec<Round> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut left = Vec::<Fault>::new();
    while left.len() < faults {
        let mut deck = Fault::ALL.to_vec();
        deck.shuffle(&mut random);
        left.extend(deck);
    }
    left.truncate(faults);
    let mut rounds = Vec::new();
    while !left.is_empty() {
        let (width, mut dealt) = ([1, 3, 3, 4, 4][random.random_range(0..5)], Vec::<Fault>::new());
        left.retain(|fault| {
            let fits = dealt.len() < width && dealt.iter().all(|other| other.area() != fault.area());
            dealt.extend(fits.then_some(*fault));
            !fits
        });
        dealt.sort_by_key(|fault| fault.area());
        let changes = [rounds.len(), random.random_range(0..Change::ALL.len())];
        let changes = changes.map(|turn| (Change::ALL[turn % Change::ALL.len()], random.random_range(0..3600)));
        let aim = |fault| (fault, random.random_range(0..3600), Duration::from_millis(random.random_range(0..300)));
        let faults = dealt.into_iter().map(aim).collect();
        rounds.push(Round { changes, faults, length: Duration::from_millis(random.random_range(300..4000)) });
    }
    rounds
}

#[test]
fn any_seed_deals_every_fault_and_change_in_the_short_run_and_always_alike() {
    for seed in 0..100 {
        let plan = rounds(seed, Fault::ALL.len());
        let mut dealt: Vec<_> = plan.iter().flat_map(|round| &round.faults).map(|(fault, ..)| *fault).collect();
        dealt.sort();
        assert_eq!(dealt, Fault::ALL);
        assert!(Change::ALL.iter().all(|change| plan.iter().any(|round| round.changes[0].0 == *change)));
        assert_eq!(plan, rounds(seed, Fault::ALL.len()));
    }
}
