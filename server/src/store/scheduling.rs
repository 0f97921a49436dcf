//! What the scheduler keeps to the store's records, and back.

use anyhow::Result;
use itertools::Itertools;
use torsion_proto::wire::{
    batch::control,
    store::{self, ledger, reservation},
};
use torsion_scheduler::{
    AccountHistory, History, RunTimes, SystemPriority, Totals,
    reservations::{Access, Grant, Reservation, ReservedNode},
};

pub fn encode_priority(priority: SystemPriority) -> control::SystemPriority {
    let (value, relative) = match priority {
        SystemPriority::Absolute(value) => (value.try_into().unwrap_or(i32::MAX), false),
        SystemPriority::Relative(value) => (value, true),
    };
    control::SystemPriority { value, relative }
}

pub fn encode_reservation(reservation: &Reservation) -> store::Reservation {
    let node =
        |node: &ReservedNode| reservation::Node { name: node.name.to_string(), cores: node.cores };
    let grant = |Grant { kind, name, denies }: &Grant| reservation::Grant {
        kind: kind.to_string(),
        name: name.to_string(),
        denies: *denies,
    };
    store::Reservation {
        name: reservation.name.to_string(),
        start: reservation.start,
        end: reservation.end,
        nodes: reservation.nodes.iter().map(node).collect(),
        grants: reservation.access.grants.iter().map(grant).collect(),
        by_name: reservation.access.by_name,
        standing: reservation.standing,
    }
}

pub fn decode_reservation(record: store::Reservation) -> Result<Reservation> {
    let store::Reservation { name, start, end, nodes, grants, by_name, standing } = record;
    let node = |reservation::Node { name, cores }| ReservedNode { name: name.into(), cores };
    let grant = |reservation::Grant { kind, name, denies }| {
        kind.parse().map(|kind| Grant { kind, name: name.into(), denies })
    };
    let grants = grants.into_iter().map(grant).try_collect()?;
    let access = Access { grants, by_name, ..Access::default() };
    let nodes = nodes.into_iter().map(node).collect();
    Ok(Reservation { name: name.into(), start, end, nodes, access, standing })
}

pub fn encode_ledger(history: &History) -> store::Ledger {
    let account = |AccountHistory { credential, intervals, totals, run_times }: &AccountHistory| {
        let named = credential.as_ref().map(|(kind, name)| (kind.to_string(), name.to_string()));
        let (kind, name) = named.unwrap_or_default();
        let run_time = |&((cores, walltime), seconds)| ledger::RunTime { cores, walltime, seconds };
        ledger::Account {
            kind,
            name,
            intervals: intervals.clone(),
            jobs: totals.jobs,
            core_seconds_requested: totals.core_seconds_requested,
            core_seconds_used: totals.core_seconds_used,
            wait_sum: totals.wait_sum,
            wait_most: totals.wait_most,
            expansion_sum: totals.expansion_sum,
            expansion_most: totals.expansion_most,
            accuracy_sum: totals.accuracy_sum,
            run_time: run_times.any,
            run_times: run_times.by_request.iter().map(run_time).collect(),
        }
    };
    store::Ledger { as_of: history.as_of, accounts: history.accounts.iter().map(account).collect() }
}

pub fn decode_ledger(record: store::Ledger) -> Result<History> {
    let account = |stored: ledger::Account| {
        let kind = (!stored.kind.is_empty()).then(|| stored.kind.parse()).transpose()?;
        let run_times = stored.run_times.iter().map(|t| ((t.cores, t.walltime), t.seconds));
        anyhow::Ok(AccountHistory {
            credential: kind.map(|kind| (kind, stored.name.into())),
            intervals: stored.intervals,
            totals: Totals {
                jobs: stored.jobs,
                core_seconds_requested: stored.core_seconds_requested,
                core_seconds_used: stored.core_seconds_used,
                wait_sum: stored.wait_sum,
                wait_most: stored.wait_most,
                expansion_sum: stored.expansion_sum,
                expansion_most: stored.expansion_most,
                accuracy_sum: stored.accuracy_sum,
            },
            run_times: RunTimes { any: stored.run_time, by_request: run_times.collect() },
        })
    };
    let accounts = record.accounts.into_iter().map(account).try_collect()?;
    Ok(History { as_of: record.as_of, accounts })
}
