//! Tenants and tokens.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use tidepool_model::TokenId;
use tidepool_model::api::TokenRole;

use super::{Touched, enter};
use crate::store::tenants::Tenant;
use crate::store::tokens::{Part, Token};

#[derive(Default, Debug, PartialEq)]
pub struct Access {
    pub tenants: BTreeMap<i64, Tenant>,
    pub tokens: BTreeMap<TokenId, Arc<Token>>,
    by_name: HashMap<String, i64>,
    by_hash: HashMap<String, TokenId>,
    by_part: BTreeMap<(TokenRole, String), BTreeSet<TokenId>>,
    /// An operator's and a planner's are under no tenant.
    by_tenant: BTreeMap<Option<i64>, BTreeSet<TokenId>>,
}

impl Access {
    pub fn tenant_named(&self, name: &str) -> Option<&Tenant> {
        self.tenants.get(self.by_name.get(&name.to_ascii_lowercase())?)
    }

    pub fn token_with(&self, hash: &str) -> Option<&Arc<Token>> {
        self.tokens.get(self.by_hash.get(hash)?)
    }

    pub fn tokens_for(&self, part: &Part) -> impl Iterator<Item = &Arc<Token>> + use<'_> {
        self.by_part.get(&part.key()).into_iter().flatten().map(|id| &self.tokens[id])
    }

    /// The one that the part's certificate must name.
    pub fn joined_with(&self, part: &Part) -> Option<&Arc<Token>> {
        self.tokens_for(part).find(|token| token.joined.is_some() && token.part.as_ref() == Some(part))
    }

    /// One tenant's, or else the operators' and the planners'.
    pub fn tokens_of(&self, tenant: Option<i64>) -> impl Iterator<Item = &Arc<Token>> {
        self.by_tenant.get(&tenant).into_iter().flatten().map(|id| &self.tokens[id])
    }

    pub(super) fn set_tenant(&mut self, tenant: Tenant) {
        self.by_name.insert(tenant.name.to_ascii_lowercase(), tenant.seq);
        self.tenants.insert(tenant.seq, tenant);
    }

    pub(super) fn set_token(&mut self, id: &TokenId, token: Option<Arc<Token>>, touched: &mut Touched) {
        let before = self.tokens.remove(id).map(|token| (token, false));
        for (token, is_in) in before.into_iter().chain(token.clone().map(|token| (token, true))) {
            match &token.part {
                Some(part) => enter(&mut self.by_part, &part.key(), id, is_in),
                None => {
                    let tenant = token.tenant.filter(|_| token.role == TokenRole::Tenant);
                    enter(&mut self.by_tenant, &tenant, id, is_in);
                    // These may read the parts' metrics.
                    touched.is_everything |= tenant.is_none();
                }
            }
            self.by_hash.remove(&token.hash);
            self.by_hash.extend(is_in.then(|| (token.hash.clone(), id.clone())));
        }
        self.tokens.extend(token.map(|token| (id.clone(), token)));
    }
}
