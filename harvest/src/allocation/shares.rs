//! What each tenant and framework holds, and whose turn that makes it. Each band is shared out by itself.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tidepool_model::harvest::{Amount, Band, PerBand, Rank};

use super::{Account, Lender, Tenant};

pub(super) struct Shares {
    tenants: BTreeMap<i64, Tenant>,
    whole: PerBand<Amount>,
    of_tenants: BTreeMap<(i64, Band), Amount>,
    of_accounts: BTreeMap<(Account, Band), Amount>,
}

impl Shares {
    pub fn new(tenants: BTreeMap<i64, Tenant>, hosts: &[Lender]) -> Self {
        let whole = PerBand::from_fn(|band| hosts.iter().map(|host| host.lendable[band]).sum());
        let mut shares = Self { tenants, whole, of_tenants: BTreeMap::new(), of_accounts: BTreeMap::new() };
        hosts.iter().flat_map(Lender::holdings).for_each(|it| shares.add(it.account, it.rank.band, it.size));
        shares
    }

    fn sums(&mut self, account: Account, band: Band) -> [&mut Amount; 2] {
        [
            self.of_tenants.entry((account.tenant, band)).or_default(),
            self.of_accounts.entry((account, band)).or_default(),
        ]
    }

    pub fn add(&mut self, account: Account, band: Band, size: Amount) {
        self.sums(account, band).into_iter().for_each(|sum| *sum = *sum + size);
    }

    pub fn take(&mut self, account: Account, band: Band, size: Amount) {
        self.sums(account, band).into_iter().for_each(|sum| *sum = *sum - size);
    }

    pub fn quota_left(&self, tenant: i64, band: Band) -> Amount {
        let held = self.of_tenants.get(&(tenant, band)).copied().unwrap_or_default();
        self.tenants.get(&tenant).map_or(Amount::ZERO, |it| it.quota[band] - held)
    }

    /// Of those that wait, each with its place in the line, its rank and its weight.
    pub fn next(&self, waiting: impl Iterator<Item = (usize, (Account, Rank, f64))>) -> Option<(usize, Account)> {
        let order = |&(_, (account, rank, weight)): &(usize, (Account, Rank, f64))| {
            // The bits of a number that is not negative sort as it does.
            let share = |held: Option<&Amount>, weight: f64| {
                (held.copied().unwrap_or_default().dominant_share(self.whole[rank.band]) / weight).to_bits()
            };
            let tenants_weight = self.tenants.get(&account.tenant).map_or(1.0, |it| it.weight);
            let of_tenant = share(self.of_tenants.get(&(account.tenant, rank.band)), tenants_weight);
            (Reverse(rank), of_tenant, account.tenant, share(self.of_accounts.get(&(account, rank.band)), weight))
        };
        waiting.min_by_key(order).map(|(index, (account, ..))| (index, account))
    }
}
