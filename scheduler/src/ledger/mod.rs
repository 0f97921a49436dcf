//! What each credential uses now, for limits, and has used, for fairshare and statistics.

mod fairshare;
mod run_times;
mod totals;
mod usage;

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    ops::{Index, IndexMut},
    sync::Arc,
};

use fairshare::Meter;
use indexmap::IndexMap;
use itertools::Itertools;
use ordered_float::OrderedFloat;
pub use run_times::RunTimes;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use torsion_proto::Timestamp;
pub use totals::Totals;
pub(crate) use usage::Usage;

use crate::{Kind, Name, policy::Fairshare};

/// Of the names given with `qsub -A` that no job has any more, so many are remembered.
const MOST_PAST_ACCOUNTS: usize = 10_000;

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
    scopes: Arc<IndexMap<Scope, AccountId>>,
    accounts: Vec<Arc<Account>>,
    /// Those whose scopes have been forgotten.
    vacant: Vec<AccountId>,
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
        let scopes = Arc::new([(Scope::new(), AccountId::SYSTEM)].into());
        Self { scopes, accounts: vec![Arc::default()], vacant: Vec::new(), policy, clock: 0 }
    }

    pub fn set_policy(&mut self, policy: Fairshare) {
        self.policy = policy;
        self.accounts
            .iter_mut()
            .map(Arc::make_mut)
            .for_each(|account| account.meter.decay(&policy));
    }

    pub fn open(&mut self, scope: Scope) -> AccountId {
        if let Some(&id) = self.scopes.get(&scope) {
            return id;
        }
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.accounts.push(Arc::default());
            AccountId(self.accounts.len() as u32 - 1)
        });
        Arc::make_mut(&mut self.scopes).insert(scope, id);
        id
    }

    /// A site has only so many users, groups and queues, but anyone can make up an account. Of those
    /// that are not `in_use`, this keeps the ones that have used most, lately or else ever.
    pub fn forget_past_accounts(&mut self, in_use: &FxHashSet<AccountId>) {
        let is_past = |(scope, id): &(&Scope, &AccountId)| {
            scope.iter().any(|(kind, _)| *kind == Kind::Account) && !in_use.contains(id)
        };
        let (worthy, rest): (Vec<_>, Vec<_>) = (self.scopes.iter().filter(is_past))
            .partition(|&(scope, &id)| scope.len() == 1 && self.has_history(id));
        let usage = |&(_, &id): &(&Scope, &AccountId)| {
            let Account { meter, totals, .. } = &self[id];
            Reverse([meter.total(self.clock), totals.core_seconds_used].map(OrderedFloat))
        };
        let surplus = worthy.into_iter().sorted_by_key(usage).skip(MOST_PAST_ACCOUNTS);
        let forgotten: BTreeSet<AccountId> = surplus.chain(rest).map(|(_, &id)| id).collect();
        Arc::make_mut(&mut self.scopes).retain(|_, id| !forgotten.contains(id));
        forgotten.iter().for_each(|&AccountId(at)| self.accounts[at as usize] = Arc::default());
        self.vacant.extend(forgotten);
    }

    fn has_history(&self, id: AccountId) -> bool {
        self[id].totals.jobs > 0
            || self[id].meter.intervals(self.clock).iter().any(|&used| used > 0.0)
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
        let single = self.scopes.iter().filter(|(scope, _)| scope.len() < 2);
        single.map(|(scope, &id)| (scope.first(), id))
    }

    /// A copy that is up to date, for a caller that may change nothing.
    pub fn as_of(&self, now: Timestamp) -> Self {
        let mut ledger = self.clone();
        ledger.advance(now);
        ledger
    }

    pub fn history(&self) -> History {
        let used = self.credentials().filter(|&(_, id)| self.has_history(id));
        let accounts = used.map(|(credential, id)| AccountHistory {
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
