//! Each credential's settings, fairshare and statistics.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use torsion_proto::Timestamp;

use crate::{
    Flag, Kind, Measure, Name, Scheduler, Stage, Target, Totals,
    ledger::{AccountId, Ledger},
    policy::{CredentialPolicy, DEFAULT, FairshareMetric, Limit},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UsageReport {
    /// What each fairshare interval counts for, the current one first. Empty if fairshare is off.
    pub interval_weights: Vec<f64>,
    pub interval_seconds: u64,
    pub total_cores: u32,
    pub system: CredentialReport,
    /// By kind and name: all that have had a job, or have an entry in the policy.
    pub credentials: Vec<(Kind, Name, CredentialReport)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CredentialReport {
    pub running_jobs: u64,
    pub running_cores: u64,
    /// Of the jobs that have ended.
    pub totals: Totals,
    /// Percent of all decayed usage.
    pub share: f64,
    pub target: Option<Target>,
    /// Core-seconds in each fairshare interval, the current one first.
    pub intervals: Vec<f64>,
    pub priority: f64,
    pub flags: Vec<Flag>,
    pub qos_list: Vec<Name>,
    pub default_qos: Option<Name>,
    pub partitions: Vec<Name>,
    pub limits: Vec<LimitReport>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LimitReport {
    pub setting: Name,
    pub stage: Stage,
    pub measure: Measure,
    pub soft: u64,
    /// Not set where only the soft limit binds.
    pub hard: Option<u64>,
}

impl Scheduler {
    pub fn usage(&self, now: Timestamp) -> UsageReport {
        let (policy, mut ledger) = (&self.site.policy, self.ledger.as_of(now));
        let configured = policy.credentials.iter().flat_map(|(&kind, entries)| {
            entries.keys().filter(|name| &***name != DEFAULT).map(move |name| (kind, name.clone()))
        });
        let seen = ledger.credentials().filter_map(|(credential, _)| credential.cloned());
        let names: BTreeSet<_> = seen.chain(configured).collect();
        let credentials = names.into_iter().map(|(kind, name)| {
            let account = ledger.open(vec![(kind, name.clone())]);
            let report = report(&policy.entries(kind, &name).collect_vec(), &ledger, account, now);
            (kind, name, report)
        });
        let fairshare = policy.fairshare;
        let depth = if fairshare.metric == FairshareMetric::None { 0 } else { fairshare.depth };
        UsageReport {
            credentials: credentials.collect(),
            interval_weights: (0..depth as i32).map(|age| fairshare.decay.powi(age)).collect(),
            interval_seconds: fairshare.interval,
            total_cores: self.cluster.capacity.cores,
            system: report(&[&policy.system], &ledger, AccountId::SYSTEM, now),
        }
    }
}

fn report(
    entries: &[&CredentialPolicy],
    ledger: &Ledger,
    id: AccountId,
    now: Timestamp,
) -> CredentialReport {
    let (account, entries) = (&ledger[id], || entries.iter());
    let limits = entries().flat_map(|entry| &entry.limits);
    let limits = limits.unique_by(|limit| (limit.subject(), &limit.per));
    let limits = limits.filter(|limit| limit.soft != Limit::NONE).map(|limit| LimitReport {
        setting: limit.setting.clone(),
        stage: limit.stage,
        measure: limit.measure,
        soft: limit.soft,
        hard: Some(limit.hard).filter(|&hard| hard != Limit::NONE),
    });
    CredentialReport {
        running_jobs: account.running.get(Measure::Jobs, now),
        running_cores: account.running.get(Measure::Cores, now),
        totals: account.totals,
        share: ledger.share(id, now).unwrap_or(0.0),
        target: entries().find_map(|entry| entry.target),
        intervals: account.meter.intervals(now),
        priority: entries().find_map(|entry| entry.priority).unwrap_or(0.0),
        flags: entries().flat_map(|entry| &entry.flags).copied().sorted().dedup().collect(),
        qos_list: entries().find_map(|entry| entry.qos.names.clone()).unwrap_or_default(),
        default_qos: entries().find_map(|entry| entry.qos.default.clone()),
        partitions: entries().find_map(|entry| entry.partitions.names.clone()).unwrap_or_default(),
        limits: limits.collect(),
    }
}
