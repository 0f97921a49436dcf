//! The limits that bind a job, each with the account that it counts.

use std::collections::BTreeSet;

use itertools::Itertools;
use torsion_proto::Timestamp;

use super::Holder;
use crate::{
    Flag, Kind, Measure, Reason, RunLimits, Stage,
    ledger::{AccountId, Ledger, Usage},
    policy::{Level, Limit},
};

#[derive(Debug, Clone)]
pub(crate) struct Rule {
    pub limit: Limit,
    pub account: AccountId,
}

impl Rule {
    /// Whether `job` may join `others`.
    pub fn allows(&self, mut others: Usage, job: Usage, level: Level, now: Timestamp) -> bool {
        others += job;
        others.get(self.limit.measure, now) <= self.limit.at(level)
    }

    pub fn refusal(&self, level: Level) -> Reason {
        let Limit { setting, stage, measure, .. } = self.limit.clone();
        Reason::Limit { setting, stage, measure, most: self.limit.at(level) }
    }
}

pub(super) fn collect(
    holder: &Holder,
    flags: &BTreeSet<Flag>,
    queue: RunLimits,
    server: RunLimits,
    ledger: &mut Ledger,
) -> Vec<Rule> {
    let overrides = holder.entries(Kind::Qos).flat_map(|qos| &qos.overrides).collect_vec();
    let mut limits: Vec<(Option<Kind>, Limit)> = Vec::new();
    for owner in holder.names.iter().map(|(kind, _)| Some(*kind)).chain([None]) {
        let entries = match owner {
            Some(kind) => holder.entries(kind).collect(),
            None => vec![&holder.policy.system],
        };
        let names_another = |limit: &Limit| matches!(&limit.per, Some((kind, Some(name))) if holder.name(*kind) != Some(name));
        // Of several on one subject the most specific counts: a named one, else an own one.
        let binding = (entries.into_iter().flat_map(|entry| &entry.limits))
            .filter(|limit| !names_another(limit))
            .sorted_by_key(|limit| !matches!(limit.per, Some((_, Some(_)))))
            .unique_by(|limit| limit.subject())
            .filter(|limit| !flags.iter().any(|&flag| limit.is_waived_by(flag, owner)));
        limits.extend(binding.map(|limit| {
            let is_alike = |o: &&&Limit| (o.stage, o.measure) == (limit.stage, limit.measure);
            let replacement = overrides.iter().find(is_alike).filter(|_| owner != Some(Kind::Qos));
            let per = limit.per.clone();
            (owner, Limit { per, ..replacement.map_or(limit, |other| other).clone() })
        }));
    }
    let queue_name = holder.name(Kind::Class).map_or("", |name| name);
    let of_queue = from_qmgr(queue, |setting| format!("{setting} of queue {queue_name}"));
    limits.extend(of_queue.map(|limit| (Some(Kind::Class), limit)));
    limits.extend(from_qmgr(server, |s| format!("the server's {s}")).map(|limit| (None, limit)));

    let rule = |(owner, limit): (Option<Kind>, Limit)| {
        let kinds = owner.into_iter().chain(limit.subject().2).unique();
        let scope =
            kinds.map(|kind| Some((kind, holder.name(kind)?.clone()))).collect::<Option<_>>();
        Some(Rule { account: ledger.open(scope?), limit })
    };
    limits.into_iter().filter(|(_, limit)| limit.soft != Limit::NONE).filter_map(rule).collect()
}

fn from_qmgr(limits: RunLimits, name: impl Fn(&str) -> String) -> impl Iterator<Item = Limit> {
    let jobs = |most: Option<u32>| (Measure::Jobs, most.map(u64::from));
    let megabytes = limits.most_memory.map(|bytes| bytes >> 20);
    let all = [
        ("max_running", None, jobs(limits.max_running)),
        ("max_user_run", Some(Kind::User), jobs(limits.max_user_run)),
        ("max_group_run", Some(Kind::Group), jobs(limits.max_group_run)),
        ("resources_available.procct", None, (Measure::Cores, limits.most_cores)),
        ("resources_available.mem", None, (Measure::Megabytes, megabytes)),
    ];
    all.into_iter().filter_map(move |(setting, per, (measure, most))| {
        Some(Limit {
            soft: most?,
            hard: most?,
            setting: name(setting).into(),
            stage: Stage::Running,
            measure,
            per: per.map(|kind| (kind, None)),
        })
    })
}
