//! The hashes of tokens, and whom each is for.

use std::fmt;

use sqlx::Row as _;
use sqlx::any::AnyRow;
use tidepool_model::api::TokenRole;
use tidepool_model::{GatewayId, HostId, Timestamp, TokenId};

use super::Result;
use super::columns::Columns;
use super::rows::{Row, row};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Host(HostId),
    Gateway { group: String, id: GatewayId },
}

/// Its place under the internal API.
impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(id) => write!(f, "hosts/{id}"),
            Self::Gateway { group, id } => write!(f, "gateways/{group}/{id}"),
        }
    }
}

impl Part {
    pub fn role(&self) -> TokenRole {
        if let Self::Host(_) = self { TokenRole::Host } else { TokenRole::Gateway }
    }

    /// Two gateways with one id are the same, whatever their groups.
    pub fn key(&self) -> (TokenRole, String) {
        match self {
            Self::Host(id) => (self.role(), id.to_string()),
            Self::Gateway { id, .. } => (self.role(), id.to_string()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub id: TokenId,
    pub hash: String,
    pub role: TokenRole,
    /// It has either this or a part.
    pub tenant: Option<i64>,
    pub part: Option<Part>,
    pub note: String,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// When a part joined with it, and the hash of that part's key.
    pub joined: Option<(Timestamp, String)>,
    /// Only an operator.token is kept once it is revoked, so that its file does not bring it back.
    pub revoked: bool,
}

impl Token {
    /// How the id of an operator.token begins.
    pub const IN_A_FILE: &str = "tk_file_";

    pub fn is_valid(&self, now: Timestamp) -> bool {
        !self.revoked && self.expires_at.is_none_or(|end| now < end)
    }

    pub(super) fn row(&self) -> Row {
        let group = if let Some(Part::Gateway { group, .. }) = &self.part { Some(group) } else { None };
        row![
            id: &self.id, hash: &self.hash, role: self.role.as_str(), tenant: self.tenant,
            part: self.part.as_ref().map(|part| part.key().1), gateway_group: group, note: &self.note,
            created_ms: self.created_at, expires_ms: self.expires_at, joined_ms: self.joined.as_ref().map(|it| it.0),
            key_hash: self.joined.as_ref().map(|it| &it.1), revoked: self.revoked,
        ]
    }
}

pub(super) fn read(row: &AnyRow) -> Result<Token> {
    let role = row.word("role")?;
    Ok(Token {
        id: row.word("id")?,
        hash: row.try_get("hash")?,
        role,
        tenant: row.number("tenant")?,
        part: match role {
            TokenRole::Host => Some(Part::Host(row.word("part")?)),
            TokenRole::Gateway => Some(Part::Gateway { group: row.try_get("gateway_group")?, id: row.word("part")? }),
            _ => None,
        },
        note: row.try_get("note")?,
        created_at: row.time("created_ms")?,
        expires_at: row.maybe_time("expires_ms")?,
        joined: row.maybe_time("joined_ms")?.zip(row.text("key_hash")?),
        revoked: row.flag("revoked")?,
    })
}
