//! The record of a fleet decision, filled in while deciding.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One choice among hosts or among instances.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Choice {
    pub considered: usize,
    /// Each option counts under the first rule that it broke. The commonest rule comes first.
    pub filtered: Vec<Filtered>,
    /// The best few, the winner first. Empty if every option was filtered out.
    pub ranked: Vec<Scored>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Filtered {
    pub rule: String,
    pub meaning: String,
    pub count: usize,
    /// The first few ids.
    pub examples: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Scored {
    pub id: String,
    /// The preferences that it meets.
    pub meets: Vec<String>,
    /// Their weighted sum. The highest wins.
    pub preference: u32,
    /// Decides between equal preferences. The highest wins.
    pub rank: f64,
}

impl Choice {
    /// Counts by rule. It names no option, so a tenant may read it.
    pub fn summary(&self) -> String {
        let rules: Vec<_> = self.filtered.iter().map(|rule| format!("{} ({})", rule.meaning, rule.count)).collect();
        rules.join("; ")
    }
}

/// What was weighed for a placement or a move.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Decision {
    pub policy: String,
    /// Which instance leaves. Absent for a placement and for an operator's move.
    pub instances: Option<Choice>,
    /// Where it goes.
    pub destinations: Option<Choice>,
}
