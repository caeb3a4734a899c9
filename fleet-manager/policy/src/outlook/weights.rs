//! What the policy `tidepool` weighs. docs/placement.md has the sweep of each. They are no settings, since one set must
//! serve every fleet.

macro_rules! weights {
    ($($(#[$doc:meta])* $name:ident = $default:expr,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Weights {
            $($(#[$doc])* pub $name: f64,)+
        }

        impl Default for Weights {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }

        impl Weights {
            /// For a sweep.
            pub fn each_mut(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$((stringify!($name), &mut self.$name),)+]
            }
        }
    };
}

weights! {
    /// A rise is followed ahead for this many times as long as a move of the instance at its highest would take.
    lookahead = 6.0,
    /// A rise has ended once it has paused for this many times as long as it did last.
    patience = 2.0,
    /// The share of its instances' sudden leaps that a host keeps room for.
    leaps = 0.3,
    /// Of the periods of the last week, beside the 3 of the next minutes.
    together = 1.6,
    /// Of every instance at its likely peak, likewise.
    likely_peak = 0.1,
    /// A likely peak is this many standard deviations above the mean of the periods' peaks.
    deviations = 2.0,
    /// The share of its maximum that is a new instance's likely peak. It halves in the first day, and goes on fading.
    new_peak = 0.2,
    /// Risk climbs steeply from this far below the critical threshold.
    knee = 0.025,
    /// Of the risk that grows from two thirds full.
    crowding = 6.0,
    /// Of the risk that grows from empty.
    spreading = 0.2,
    /// The least that a move must gain.
    move_cost = 0.015,
    /// For each rise that an instance is likely to miss while it moves.
    freeze_cost = 0.7,
    /// A gain is divided by one plus this, for each five minutes that its move takes.
    delay = 1.5,
}
