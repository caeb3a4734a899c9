//! Tells a client why it was not served, in its engine's own protocol, so that its driver shows the reason.

use tidepool_model::{Bytes, EngineKind, Span};

const ER_UNKNOWN_ERROR: u16 = 1105;
const ER_RECORD_FILE_FULL: u16 = 1114;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the database did not become available within {0}; `tidepool cluster show` says why")]
    Deadline(Span),
    #[error("{0} connections are already waiting for the database")]
    TooManyHeld(usize),
    #[error("the cluster was deleted")]
    Deleted,
    #[error(
        "the cluster has reached its storage limit of {0}; \
         raise it with `tidepool cluster set NAME --storage-limit SIZE`, \
         or get a tenth more for 15 minutes with `tidepool cluster restart NAME`"
    )]
    StorageFull(Bytes),
    #[error("this is a PostgreSQL endpoint, and the client did not send a startup packet")]
    NotPostgres,
}

impl Refusal {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Deadline(_) => "deadline",
            Self::TooManyHeld(_) => "too_many_held",
            Self::Deleted => "deleted",
            Self::StorageFull(_) => "storage_full",
            Self::NotPostgres => "not_postgres",
        }
    }

    fn sqlstate(&self) -> &'static str {
        match self {
            Self::Deadline(_) => "57P03",
            Self::TooManyHeld(_) => "53300",
            Self::Deleted => "57P04",
            Self::StorageFull(_) => "53100",
            Self::NotPostgres => "08P01",
        }
    }

    pub fn packet(&self, engine: EngineKind) -> Vec<u8> {
        let message = format!("Tidepool: {self}");
        match engine {
            EngineKind::MariaDb => {
                let code = if matches!(self, Self::StorageFull(_)) { ER_RECORD_FILE_FULL } else { ER_UNKNOWN_ERROR };
                let payload = [&[0xff][..], &code.to_le_bytes(), message.as_bytes()].concat();
                // Three bytes of length, then sequence number 0.
                [&payload.len().to_le_bytes()[..3], &[0], &payload].concat()
            }
            EngineKind::Postgres => {
                let fields = format!("SFATAL\0VFATAL\0C{}\0M{message}\0\0", self.sqlstate());
                // Four bytes of length, which count themselves.
                [b"E", &(fields.len() as u64 + 4).to_be_bytes()[4..], fields.as_bytes()].concat()
            }
        }
    }
}
