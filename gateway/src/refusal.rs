//! Tells a client why it was not served, in its engine's own protocol, so that its driver shows the reason.

use tidepool_model::{EngineKind, Span};

/// `ER_UNKNOWN_ERROR`.
const MARIADB_ERROR_CODE: u16 = 1105;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the database did not become available within {0}; `tidepool cluster show` says why")]
    Deadline(Span),
    #[error("{0} connections are already waiting for the database")]
    TooManyHeld(usize),
    #[error("the cluster was deleted")]
    Deleted,
}

impl Refusal {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Deadline(_) => "deadline",
            Self::TooManyHeld(_) => "too_many_held",
            Self::Deleted => "deleted",
        }
    }

    pub fn packet(&self, engine: EngineKind) -> Vec<u8> {
        match engine {
            EngineKind::MariaDb => {
                let payload =
                    [&[0xff][..], &MARIADB_ERROR_CODE.to_le_bytes(), format!("Tidepool: {self}").as_bytes()].concat();
                // Three bytes of length, then sequence number 0.
                [&payload.len().to_le_bytes()[..3], &[0], &payload].concat()
            }
            EngineKind::Postgres => Vec::new(),
        }
    }
}
