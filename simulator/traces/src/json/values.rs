//! Times and amounts in JSON. They are checked as they are parsed, so that a fault has its line.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, Visitor};

use crate::error::quoted;
use crate::times;

/// In seconds.
#[derive(Clone, Copy)]
pub(super) struct Time(pub f64);

/// NaN for no value.
#[derive(Clone, Copy)]
pub(super) struct Amount(pub f64);

struct Scalar {
    expected: &'static str,
    from_number: fn(f64) -> Result<f64, String>,
    from_text: fn(&str) -> Result<f64, String>,
}

impl Visitor<'_> for Scalar {
    type Value = f64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<f64, E> {
        (self.from_number)(number).map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<f64, E> {
        self.visit_f64(number as f64)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<f64, E> {
        self.visit_f64(number as f64)
    }

    fn visit_unit<E: de::Error>(self) -> Result<f64, E> {
        self.visit_f64(f64::NAN)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<f64, E> {
        let text = text.trim();
        text.parse().map_or_else(|_| (self.from_text)(text), self.from_number).map_err(E::custom)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let from_text = |text: &str| times::from_text(text, None).ok_or_else(|| times::not_a_time(text));
        deserializer
            .deserialize_any(Scalar { expected: "a time", from_number: times::from_number, from_text })
            .map(Self)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let from_number = |number: f64| match number {
            _ if number.is_infinite() => Ok(f64::NAN),
            _ if number < 0.0 => Err(format!("{number} is negative")),
            _ => Ok(number),
        };
        let from_text = |text: &str| Err(format!("{} is not a number", quoted(text)));
        deserializer.deserialize_any(Scalar { expected: "a number", from_number, from_text }).map(Self)
    }
}
