use serde::{Deserialize, Serialize};

use crate::Acu;

/// A value that breaks a rule, with the name under which its author gave it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} {rule}")]
pub struct FieldError {
    pub field: String,
    pub rule: String,
}

impl FieldError {
    pub fn new(field: impl Into<String>, rule: impl Into<String>) -> Self {
        Self { field: field.into(), rule: rule.into() }
    }
}

impl Acu {
    /// An amount that a person gave. It is never rounded.
    pub fn on_step(field: &str, given: f64, lowest: Self, highest: Self) -> Result<Self, FieldError> {
        let acu = Self::from_f64(given).step_down();
        if acu.as_f64() == given && (lowest..=highest).contains(&acu) {
            Ok(acu)
        } else {
            let rule = format!("must be {lowest} to {highest} in steps of 0.5, not {given:?}");
            Err(FieldError::new(field, rule))
        }
    }
}

/// The least and the most capacity that a tenant asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AcuRange {
    pub min: Acu,
    pub max: Acu,
}

impl AcuRange {
    pub fn checked(min_acu: f64, max_acu: f64) -> Result<Self, FieldError> {
        let min = Acu::on_step("min_acu", min_acu, Acu::ZERO, Acu::LARGEST)?;
        let max = Acu::on_step("max_acu", max_acu, Acu::whole(1), Acu::LARGEST)?;
        if max < min {
            return Err(FieldError::new("max_acu", format!("({max}) must be at least min_acu ({min})")));
        }
        Ok(Self { min, max })
    }

    /// The least that a running instance has.
    pub fn floor(self) -> Acu {
        self.min.max(Acu::STEP)
    }

    /// The most memory that an instance may hold, unbilled above `max`, while its cache gives way to its sessions.
    pub fn max_with_loan(self) -> Acu {
        self.max + self.max.times(0.5).step_up()
    }

    /// The capacity that covers `need`, as far as the range allows.
    pub fn capacity_for(self, need: Acu) -> Acu {
        need.step_up().max(self.floor()).min(self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_range_names_its_field() {
        let cases = [
            (0.7, 2.0, "min_acu"),
            (0.5001, 2.0, "min_acu"),
            (-0.5, 2.0, "min_acu"),
            (f64::NAN, 2.0, "min_acu"),
            (0.0, 0.5, "max_acu"),
            (1.0, 256.5, "max_acu"),
            (1.0, 1e300, "max_acu"),
            (4.0, 2.0, "max_acu"),
        ];
        for (min, max, field) in cases {
            assert_eq!(AcuRange::checked(min, max).unwrap_err().field, field, "{min} to {max}");
        }
    }

    #[test]
    fn a_minimum_of_zero_still_runs_at_one_step() {
        let range = AcuRange::checked(0.0, 256.0).unwrap();
        assert_eq!((range.min, range.capacity_for(Acu::ZERO)), (Acu::ZERO, Acu::STEP));
    }
}
