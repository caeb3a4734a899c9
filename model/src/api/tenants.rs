use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Allowance, GivenAllowance, given};
use crate::{Acu, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"name": "initech", "quota_acu": 64})))]
pub struct CreateTenant {
    #[schema(pattern = "^[A-Za-z][A-Za-z0-9-]{0,62}$")]
    pub name: String,
    /// Limits `max_acu` summed over the tenant's instances. Null or left out, there is no limit.
    #[schema(minimum = 0, maximum = 1000000, multiple_of = 0.5)]
    pub quota_acu: Option<f64>,
    /// Lets it run jobs.
    pub harvest: Option<GivenAllowance>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(examples(json!({"quota_acu": 128})))]
pub struct ChangeTenant {
    /// Null removes the limit. A quota below what is in use stops growth and takes nothing away.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>, minimum = 0, maximum = 1000000, multiple_of = 0.5)]
    pub quota_acu: Option<Option<f64>>,
    /// Replaces what it may run. Null, or a band that is left out, stops its tasks there.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<GivenAllowance>)]
    pub harvest: Option<Option<GivenAllowance>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tenant {
    pub name: String,
    pub quota_acu: Option<Acu>,
    /// `max_acu` summed over its instances.
    pub used_acu: Acu,
    /// Null unless it may run jobs.
    pub harvest: Option<Allowance>,
    pub created_at: Timestamp,
    /// Only in the answer to creating.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}
