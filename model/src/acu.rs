use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An amount of capacity, held as whole milli-ACU so that sums are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, utoipa::ToSchema, Hash)]
#[schema(value_type = f64, description = "An amount of capacity, in ACU")]
pub struct Acu(u32);

impl Acu {
    pub const ZERO: Self = Self(0);
    /// Capacity changes in multiples of this, and a running instance has at least one.
    pub const STEP: Self = Self(500);
    /// The largest instance.
    pub const LARGEST: Self = Self(256_000);

    pub const fn from_milli(milli: u32) -> Self {
        Self(milli)
    }

    pub const fn whole(acu: u32) -> Self {
        Self(acu * 1000)
    }

    /// The nearest milli-ACU. Negative values and NaN give zero.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
    pub fn from_f64(acu: f64) -> Self {
        // `round` is a library call on most processors, and the simulator comes here a billion times.
        Self((acu * 1000.0 + 0.5) as u32)
    }

    pub const fn milli(self) -> u32 {
        self.0
    }

    pub fn as_f64(self) -> f64 {
        f64::from(self.0) / 1000.0
    }

    pub fn step_up(self) -> Self {
        Self(self.0.saturating_add(Self::STEP.0 - 1)).step_down()
    }

    pub fn step_down(self) -> Self {
        Self(self.0 - self.0 % Self::STEP.0)
    }

    pub fn times(self, factor: f64) -> Self {
        Self::from_f64(self.as_f64() * factor)
    }

    /// `self / whole`, or zero of nothing.
    pub fn share_of(self, whole: Self) -> f64 {
        if whole.0 == 0 { 0.0 } else { f64::from(self.0) / f64::from(whole.0) }
    }
}

impl Add for Acu {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Stops at zero.
impl Sub for Acu {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Acu {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Acu {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Acu {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Acu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_f64().fmt(f)
    }
}

impl Serialize for Acu {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_multiple_of(1000) {
            serializer.serialize_u32(self.0 / 1000)
        } else {
            serializer.serialize_f64(self.as_f64())
        }
    }
}

impl<'de> Deserialize<'de> for Acu {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let acu = f64::deserialize(deserializer)?;
        if acu >= 0.0 && acu.is_finite() {
            Ok(Self::from_f64(acu))
        } else {
            Err(de::Error::custom(format!("{acu} is not an amount of ACU; it must be zero or more")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_round_to_half_an_acu() {
        assert_eq!(Acu::from_milli(501).step_up(), Acu::whole(1));
        assert_eq!(Acu::from_milli(500).step_up(), Acu::STEP);
        assert_eq!(Acu::from_milli(999).step_down(), Acu::STEP);
    }

    #[test]
    fn json_has_plain_numbers() {
        let json = serde_json::to_string(&[Acu::whole(8), Acu::STEP]).unwrap();
        assert_eq!(json, "[8,0.5]");
        assert_eq!(serde_json::from_str::<[Acu; 2]>(&json).unwrap(), [Acu::whole(8), Acu::STEP]);
        assert!(serde_json::from_str::<Acu>("-1").is_err());
    }
}
