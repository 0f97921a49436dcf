//! What each credential uses now, for limits, and has used, for fairshare and statistics.

mod fairshare;
mod run_times;
mod totals;
mod usage;

use std::{
    ops::{Index, IndexMut},
    sync::Arc,
};

use fairshare::Meter;
use indexmap::IndexSet;
pub use run_times::RunTimes;
use serde::{Deserialize, Serialize};
use torsion_proto::Timestamp;
pub use totals::Totals;
pub(crate) use usage::Usage;

use crate::{Kind, Name, policy::Fairshare};

/// The jobs that have all of these credentials: none for the whole system, two for a limit such
/// as a queue's on each user.
pub(crate) type Scope = Vec<(Kind, Name)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AccountId(u32);

impl AccountId {
    pub const SYSTEM: Self = Self(0);
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Account {
    pub running: Usage,
    pub meter: Meter,
    pub totals: Totals,
    pub run_times: RunTimes,
}

#[derive(Debug, Clone)]
pub(crate) struct Ledger {
    scopes: Arc<IndexSet<Scope>>,
    /// In the order of the scopes.
    accounts: Vec<Arc<Account>>,
    policy: Fairshare,
    /// The latest time seen. It never runs backwards, so no second is charged twice.
    clock: Timestamp,
}

/// All that the scheduler learns over time, to be stored and loaded again after a restart.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub as_of: Timestamp,
    pub accounts: Vec<AccountHistory>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AccountHistory {
    /// Not set for the whole system.
    pub credential: Option<(Kind, Name)>,
    /// Fairshare usage in each interval, the current one first.
    pub intervals: Vec<f64>,
    pub totals: Totals,
    pub run_times: RunTimes,
}

impl Ledger {
    pub fn new(policy: Fairshare) -> Self {
        let (scopes, accounts) = (Arc::new([Scope::new()].into()), vec![Arc::default()]);
        Self { scopes, accounts, policy, clock: 0 }
    }

    pub fn set_policy(&mut self, policy: Fairshare) {
        self.policy = policy;
        self.accounts
            .iter_mut()
            .map(Arc::make_mut)
            .for_each(|account| account.meter.decay(&policy));
    }

    pub fn open(&mut self, scope: Scope) -> AccountId {
        let index = self.scopes.get_index_of(&scope).unwrap_or_else(|| {
            self.accounts.push(Arc::default());
            Arc::make_mut(&mut self.scopes).insert_full(scope).0
        });
        AccountId(index as u32)
    }

    /// Closes the fairshare intervals that have ended. They start at multiples of their length.
    pub fn advance(&mut self, now: Timestamp) {
        if now <= self.clock {
            return;
        }
        let interval = self.policy.interval.max(1) as i64;
        let (was_in, is_in) = (self.clock / interval, now / interval);
        if is_in > was_in {
            let (end, whole) = ((was_in + 1) * interval, (is_in - was_in - 1) as u64);
            for account in self.accounts.iter_mut().map(Arc::make_mut) {
                account.meter.close(end, whole, &self.policy);
            }
        }
        self.clock = now;
    }

    pub fn adjust(&mut self, accounts: &[AccountId], change: impl Fn(&mut Usage)) {
        for &AccountId(index) in accounts {
            let account = Arc::make_mut(&mut self.accounts[index as usize]);
            change(&mut account.running);
            account.meter.charge(&account.running, self.clock, &self.policy);
        }
    }

    /// An account's percentage of all decayed usage; `None` while nobody has used anything.
    pub fn share(&self, id: AccountId, now: Timestamp) -> Option<f64> {
        let all = self[AccountId::SYSTEM].meter.total(now);
        (all > 0.0).then(|| 100.0 * self[id].meter.total(now) / all)
    }

    /// The system's account and those of single credentials.
    pub fn credentials(&self) -> impl Iterator<Item = (Option<&(Kind, Name)>, AccountId)> {
        let single = (0..).zip(self.scopes.iter()).filter(|(_, scope)| scope.len() < 2);
        single.map(|(index, scope)| (scope.first(), AccountId(index)))
    }

    /// A copy that is up to date, for a caller that may change nothing.
    pub fn as_of(&self, now: Timestamp) -> Self {
        let mut ledger = self.clone();
        ledger.advance(now);
        ledger
    }

    pub fn history(&self) -> History {
        let accounts = self.credentials().map(|(credential, id)| AccountHistory {
            credential: credential.cloned(),
            intervals: self[id].meter.intervals(self.clock),
            totals: self[id].totals,
            run_times: self[id].run_times.clone(),
        });
        History { as_of: self.clock, accounts: accounts.collect() }
    }

    pub fn load(&mut self, history: History) {
        self.clock = history.as_of.max(0);
        let (clock, policy) = (self.clock, self.policy);
        self.accounts
            .iter_mut()
            .map(Arc::make_mut)
            .for_each(|account| account.meter.restore(&[], clock, &policy));
        for stored in history.accounts {
            let id = self.open(stored.credential.into_iter().collect());
            let account = &mut self[id];
            account.meter.restore(&stored.intervals, clock, &policy);
            (account.totals, account.run_times) = (stored.totals, stored.run_times);
        }
    }
}

impl Index<AccountId> for Ledger {
    type Output = Account;

    fn index(&self, AccountId(index): AccountId) -> &Account {
        &self.accounts[index as usize]
    }
}

impl IndexMut<AccountId> for Ledger {
    fn index_mut(&mut self, AccountId(index): AccountId) -> &mut Account {
        Arc::make_mut(&mut self.accounts[index as usize])
    }
}
