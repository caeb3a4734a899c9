//! Other ways to choose a size. Each sets the target, and Tidepool's own actuators reach it.

use std::time::Duration;

use clap::ValueEnum;
use tidepool_model::{Acu, Bytes, Resource};

use crate::rig::{ACU, RANGE};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Policy {
    Tidepool,
    StaticMax,
    StaticMin,
    Neon,
    Vpa,
}

impl Policy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tidepool => "tidepool",
            Self::StaticMax => "static-max",
            Self::StaticMin => "static-min",
            Self::Neon => "Neon's formula",
            Self::Vpa => "VPA's formula",
        }
    }
}

/// One second of a run.
#[derive(Clone, Copy, Default)]
pub struct Second {
    pub capacity: Acu,
    pub cores: f64,
    pub held: Bytes,
    /// The engine's threads that were running or waiting for the disk.
    pub runnable: f64,
    /// Tidepool's estimate, and that with what the engine holds beside its cache.
    pub working_set: Bytes,
    pub memory_used: Bytes,
}

fn acu(resource: Resource, amount: f64) -> Acu {
    ACU.acu_for(resource, amount)
}

/// The size that a policy chooses after these seconds, if it chooses now. `primer` is an earlier pass of the schedule.
pub fn choose(policy: Policy, past: &[Second], primer: &[Second]) -> Option<Acu> {
    let due = |every: Duration| (past.len() as u64).is_multiple_of(every.as_secs());
    match policy {
        Policy::Tidepool => None,
        Policy::StaticMax => Some(RANGE.max),
        Policy::StaticMin => Some(RANGE.min),
        Policy::Neon => due(Duration::from_secs(5)).then(|| neon(past)),
        Policy::Vpa => due(Duration::from_secs(60)).then(|| vpa(&[primer, past].concat())),
    }
}

fn neon(past: &[Second]) -> Acu {
    let Some(now) = past.last() else { return RANGE.min };
    let kept = (-1.0 / 60.0f64).exp();
    let load_average = past.iter().fold(0.0, |average, second| average * kept + second.runnable * (1.0 - kept));
    let beside_cache = now.memory_used - now.working_set;
    let memory = acu(Resource::Memory, beside_cache.max(now.working_set).as_f64() / 0.75);
    let goal = RANGE.capacity_for(acu(Resource::Cpu, load_average / 0.9).max(memory));
    let lower = now.capacity - Acu::STEP;
    if goal >= now.capacity {
        goal
    } else if beside_cache < ACU.memory_of(lower).times(0.85) {
        lower
    } else {
        now.capacity
    }
}

/// Its 24 h half-life weighs minutes equally, so it is left out.
fn vpa(past: &[Second]) -> Acu {
    let ninetieth = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values.get(values.len() * 9 / 10).copied().unwrap_or_default() * 1.15
    };
    let cpu = ninetieth(past.iter().map(|second| second.cores).collect());
    let peak = |minute: &[Second]| minute.iter().map(|second| second.held).max().unwrap_or_default().as_f64();
    let memory = ninetieth(past.chunks(60).map(peak).collect());
    RANGE.capacity_for(acu(Resource::Cpu, cpu).max(acu(Resource::Memory, memory)))
}
