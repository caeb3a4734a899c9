//! The shape of every choice: a hard filter, a weighted sum of preferences, a numeric rank, and then the id.

use tidepool_model::{Choice, Filtered, Scored};

const EXAMPLES: usize = 5;
const RANKED: usize = 3;

/// A stable name, and what it means to break it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub &'static str, pub &'static str);

pub struct Score {
    /// Each preference's wording, weight, and whether it is met.
    pub preferences: Vec<(&'static str, u32, bool)>,
    pub rank: f64,
}

#[derive(Default)]
pub struct Chooser {
    choice: Choice,
    passed: Vec<(usize, Scored)>,
}

impl Chooser {
    pub fn weigh(&mut self, index: usize, id: &str, verdict: Result<Score, Rule>) {
        self.choice.considered += 1;
        match verdict {
            Ok(Score { preferences, rank }) => {
                let met = || preferences.iter().filter(|(_, _, met)| *met);
                let meets = met().map(|(wording, ..)| (*wording).to_owned()).collect();
                let preference = met().map(|(_, weight, _)| weight).sum();
                self.passed.push((index, Scored { id: id.to_owned(), meets, preference, rank }));
            }
            Err(rule) => self.filter_out(id, rule),
        }
    }

    /// `last_filter` is costly, so it is put only to the best options, until enough have passed.
    pub fn finish(mut self, mut last_filter: impl FnMut(usize) -> Result<(), Rule>) -> (Option<usize>, Choice) {
        let mut passed = std::mem::take(&mut self.passed);
        passed.sort_by(|(_, a), (_, b)| {
            b.preference.cmp(&a.preference).then(b.rank.total_cmp(&a.rank)).then_with(|| a.id.cmp(&b.id))
        });
        let mut winner = None;
        for (index, scored) in passed {
            if self.choice.ranked.len() == RANKED {
                break;
            }
            match last_filter(index) {
                Ok(()) => {
                    winner.get_or_insert(index);
                    self.choice.ranked.push(scored);
                }
                Err(rule) => self.filter_out(&scored.id, rule),
            }
        }
        (winner, self.choice)
    }

    fn filter_out(&mut self, id: &str, Rule(name, meaning): Rule) {
        let filtered = &mut self.choice.filtered;
        let position = filtered.iter().position(|seen| seen.rule == name).unwrap_or_else(|| {
            filtered.push(Filtered { rule: name.into(), meaning: meaning.into(), count: 0, examples: Vec::new() });
            filtered.len() - 1
        });
        let entry = &mut filtered[position];
        entry.count += 1;
        if entry.examples.len() < EXAMPLES {
            entry.examples.push(id.to_owned());
        }
    }
}

/// The first rule that is broken.
pub fn require(rules: impl IntoIterator<Item = (bool, Rule)>) -> Result<(), Rule> {
    rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(rule))
}
