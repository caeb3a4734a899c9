//! The shape of every choice: a hard filter, a weighted sum of preferences, a numeric rank, and then the id.

use std::cmp::{Ordering, Reverse};

use tidepool_model::{Choice, Filtered, Scored};

const EXAMPLES: usize = 5;
const RANKED: usize = 3;

/// A stable name, and what it means to break it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub &'static str, pub &'static str);

/// Each preference's wording and weight.
pub type Preferences = [(&'static str, u32); 3];

#[derive(Clone, Copy)]
pub struct Score {
    pub meets: [bool; 3],
    pub rank: f64,
}

struct Passed<'a> {
    index: usize,
    id: &'a str,
    preference: u32,
    score: Score,
}

impl Passed<'_> {
    /// The better is the less.
    fn against(&self, other: &Self) -> Ordering {
        let by_score = other.preference.cmp(&self.preference).then(other.score.rank.total_cmp(&self.score.rank));
        by_score.then_with(|| self.id.cmp(other.id))
    }
}

struct RuledOut<'a> {
    rule: Rule,
    count: usize,
    examples: [&'a str; EXAMPLES],
}

/// It copies no text until a record is asked for.
pub struct Chooser<'a> {
    preferences: &'static Preferences,
    considered: usize,
    ruled_out: Vec<RuledOut<'a>>,
    passed: Vec<Passed<'a>>,
}

impl<'a> Chooser<'a> {
    pub fn new(preferences: &'static Preferences) -> Self {
        Self { preferences, considered: 0, ruled_out: Vec::new(), passed: Vec::with_capacity(64) }
    }

    pub fn weigh(&mut self, index: usize, id: &'a str, verdict: Result<Score, Rule>) {
        self.considered += 1;
        match verdict {
            Ok(score) => {
                let preference = self.met(score).map(|(_, weight)| weight).sum();
                self.passed.push(Passed { index, id, preference, score });
            }
            Err(rule) => self.filter_out(id, rule),
        }
    }

    /// Counts the rest of `all` options under one rule.
    pub fn pass_over_the_rest(&mut self, all: usize, rule: Rule) {
        if all > self.considered {
            self.ruled_out.push(RuledOut { rule, count: all - self.considered, examples: [""; EXAMPLES] });
            self.considered = all;
        }
    }

    /// The winner and its rank, with no record.
    pub fn best(&self) -> Option<(usize, f64)> {
        self.passed.iter().min_by(|a, b| a.against(b)).map(|best| (best.index, best.score.rank))
    }

    /// `last_filter` is costly, so it is put only to the best options, until enough have passed.
    pub fn finish(mut self, mut last_filter: impl FnMut(usize) -> Result<(), Rule>) -> (Option<usize>, Choice) {
        let mut passed = std::mem::take(&mut self.passed);
        passed.sort_unstable_by(Passed::against);
        let (mut winner, mut ranked) = (None, Vec::new());
        for Passed { index, id, preference, score } in passed {
            if ranked.len() == RANKED {
                break;
            }
            match last_filter(index) {
                Ok(()) => {
                    winner.get_or_insert(index);
                    let meets = self.met(score).map(|(wording, _)| wording.to_owned()).collect();
                    ranked.push(Scored { id: id.to_owned(), meets, preference, rank: score.rank });
                }
                Err(rule) => self.filter_out(id, rule),
            }
        }
        // Not as they were met, which follows the order in which hosts happened to join.
        self.ruled_out.sort_by_key(|it| (Reverse(it.count), it.rule.0));
        let filtered = self.ruled_out.iter().map(|RuledOut { rule: Rule(name, meaning), count, examples }| Filtered {
            rule: (*name).into(),
            meaning: (*meaning).into(),
            count: *count,
            examples: examples.iter().filter(|id| !id.is_empty()).map(|id| (*id).to_owned()).collect(),
        });
        (winner, Choice { considered: self.considered, filtered: filtered.collect(), ranked })
    }

    fn met(&self, score: Score) -> impl Iterator<Item = (&'static str, u32)> + use<> {
        self.preferences.iter().zip(score.meets).filter(|((_, weight), met)| *met && *weight > 0).map(|(it, _)| *it)
    }

    fn filter_out(&mut self, id: &'a str, rule: Rule) {
        let position = self.ruled_out.iter().position(|seen| seen.rule.0 == rule.0).unwrap_or_else(|| {
            self.ruled_out.push(RuledOut { rule, count: 0, examples: [""; EXAMPLES] });
            self.ruled_out.len() - 1
        });
        let entry = &mut self.ruled_out[position];
        entry.examples.get_mut(entry.count).into_iter().for_each(|example| *example = id);
        entry.count += 1;
    }
}

/// The first rule that is broken.
pub fn require(rules: impl IntoIterator<Item = (bool, Rule)>) -> Result<(), Rule> {
    rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(rule))
}
