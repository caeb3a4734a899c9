use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
        #[serde(try_from = "String")]
        #[schema(value_type = String)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn numbered(number: usize) -> Self {
                Self(number.to_string().into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;
            fn try_from(text: String) -> Result<Self, String> {
                check_id(&text).map(|()| Self(text.into()))
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id! {
    /// Never changes and is never reused. It has an underscore, so it is never a cluster's name.
    ClusterId
}
id! {
    /// Never changes and is never reused.
    InstanceId
}
id! {
    /// Never changes and is never reused.
    BackupId
}
id! {
    /// Never changes and is never reused.
    JobId
}
id! {
    /// Is never reused.
    OfferId
}
id! {
    /// Chosen by the operator.
    HostId
}
id! {
    /// Chosen by the operator.
    GatewayId
}
id! {
    /// Names a token, and is no secret.
    TokenId
}

/// Ids become file names, cgroup names and URL segments, so they are plain by construction.
fn check_id(text: &str) -> Result<(), String> {
    let plain = text.len() <= 63
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'));
    if plain {
        Ok(())
    } else {
        Err("an id is 1 to 63 letters, digits, hyphens, dots and underscores, a letter or digit first".into())
    }
}

/// The rule for the names of clusters, jobs, frameworks, tenants and gateway groups.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    let plain = name.len() <= 63
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if plain { Ok(()) } else { Err("must be 1 to 63 letters, digits and hyphens, a letter first") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_cannot_leave_its_directory() {
        for id in ["", "..", "../etc", "a/b", "a b", "a\0", "-x"] {
            assert!(id.parse::<InstanceId>().is_err(), "{id:?}");
        }
        assert!("db-1.example_a".parse::<HostId>().is_ok());
    }

    #[test]
    fn names_follow_the_rule() {
        assert!(check_name(&"a".repeat(63)).is_ok());
        for name in ["", "1a", "-a", "a_b", "é", "a;b", &"a".repeat(64)] {
            assert!(check_name(name).is_err(), "{name:?}");
        }
    }
}
