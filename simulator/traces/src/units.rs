//! What a column or a metric measures, and how it becomes ACU.

use tidepool_model::Bytes;

use crate::Options;
use crate::assemble::Piece;

pub(crate) const CPU: usize = 0;
pub(crate) const MEMORY: usize = 1;
pub(crate) const NETWORK: usize = 2;
pub(crate) const DISK: usize = 3;

/// Monitors report a little over 100% at times. Far more is another unit.
const MOST_PERCENT: f64 = 200.0;
/// Of any one resource, in ACU. More is another unit.
const MOST_ACU: f64 = 1e6;

/// The unit of values whose file does not name one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Of the CPU of an instance of the given size.
    Percent,
    /// Any measure of CPU load. The series' highest value is the given size.
    Peak,
    Acu,
    Cores,
    /// A counter, which may reset.
    CpuSeconds,
    /// Of memory.
    Bytes,
}

impl std::str::FromStr for Unit {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text {
            "percent" => Self::Percent,
            "peak" => Self::Peak,
            "acu" => Self::Acu,
            "cores" => Self::Cores,
            "cpu-seconds" => Self::CpuSeconds,
            "bytes" => Self::Bytes,
            _ => return Err("it must be one of: percent, peak, acu, cores, cpu-seconds, bytes"),
        })
    }
}

/// One quantity's way from a file's values to ACU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Measure {
    pub unit: Unit,
    pub resource: usize,
    factor: f64,
    size: Option<f64>,
    sized: bool,
}

impl Measure {
    /// For values with no unit of their own.
    pub fn given(options: &Options) -> Result<Self, String> {
        let unit = options.unit.or(options.size.map(|_| Unit::Percent));
        let unsaid = "the values have no unit; for percentages give --size, the ACU that 100% is, or else give --unit";
        Self::of(unit.ok_or(unsaid)?, options)
    }

    pub fn of(unit: Unit, options: &Options) -> Result<Self, String> {
        let size = || options.size.ok_or("the values are shares of an instance; give its size in ACU with --size");
        let (resource, factor) = match unit {
            Unit::Percent => (CPU, size()? / 100.0),
            Unit::Peak => (CPU, size().map(|_| 1.0)?),
            Unit::Acu => (CPU, 1.0),
            Unit::Cores | Unit::CpuSeconds => (CPU, 1.0 / options.acu.cpu),
            Unit::Bytes => (MEMORY, 1.0 / options.acu.memory.as_f64()),
        };
        Ok(Self { unit, resource, factor, size: options.size, sized: unit == Unit::Acu })
    }

    /// Bytes, or bytes a second, counted in `counted_in`.
    pub fn of_bytes(resource: usize, counted_in: Bytes, options: &Options) -> Self {
        let per_acu = match resource {
            MEMORY => options.acu.memory,
            NETWORK => options.acu.network,
            _ => options.acu.disk,
        };
        let factor = counted_in.as_f64() / per_acu.as_f64();
        Self { unit: Unit::Bytes, resource, factor, size: options.size, sized: false }
    }

    /// The values are a database's own measure of the capacity that it needs.
    pub fn sized(self) -> Self {
        Self { sized: true, ..self }
    }

    pub fn is_sized(&self) -> bool {
        self.sized
    }

    /// No value stays no value.
    pub fn acu(&self, value: f64) -> Result<f32, String> {
        match self.unit {
            Unit::Percent if value > MOST_PERCENT => {
                Err(format!("{value} is not a percentage; give --unit, such as `--unit peak` for any measure of load"))
            }
            Unit::Peak if narrow(value).is_infinite() => Err(format!("{value:e} is too large")),
            Unit::Peak => Ok(narrow(value)),
            _ => checked(value * self.factor),
        }
    }

    pub fn describe(&self, piece: &mut Piece) {
        piece.series.sized |= self.sized;
        piece.relative |= self.unit == Unit::Peak;
        piece.series.max = piece.series.max.or(self.size.map(narrow));
    }
}

pub(crate) fn checked(acu: f64) -> Result<f32, String> {
    if acu > MOST_ACU { Err(format!("this makes {acu:.3e} ACU; is the unit right?")) } else { Ok(narrow(acu)) }
}

#[expect(clippy::cast_possible_truncation, reason = "seven digits are enough, in half the memory")]
pub(crate) fn narrow(value: f64) -> f32 {
    value as f32
}
