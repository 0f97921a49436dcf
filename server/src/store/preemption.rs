//! A preemption to its record, and back.

use anyhow::{Context, Result};
use itertools::Itertools;
use torsion_proto::{
    JobId, RunId,
    wire::store::{self, preemption},
};
use torsion_scheduler::{Amount, Method, NodeId, Share};

use crate::model::{Preemption, method_of};

impl From<&Preemption> for store::Preemption {
    fn from(Preemption { beneficiary, shares, victims, decided }: &Preemption) -> Self {
        let share = |&Share { node, amount: Amount { cores, gpus, memory } }| preemption::Share {
            node: node.0,
            cores,
            gpus,
            memory_bytes: memory,
        };
        let victim = |&(run, method): &(RunId, Method)| {
            let method = match method {
                Method::Suspend => preemption::Method::Suspend,
                Method::Requeue => preemption::Method::Requeue,
                Method::Checkpoint => preemption::Method::Checkpoint,
                Method::Cancel => preemption::Method::Cancel,
            };
            preemption::Victim { run: Some(run.into()), method: method.into() }
        };
        Self {
            number: beneficiary.number,
            index: beneficiary.index,
            shares: shares.iter().map(share).collect(),
            victims: victims.iter().map(victim).collect(),
            decided: *decided,
        }
    }
}

impl TryFrom<store::Preemption> for Preemption {
    type Error = anyhow::Error;

    fn try_from(record: store::Preemption) -> Result<Self> {
        let store::Preemption { number, index, shares, victims, decided } = record;
        let share = |preemption::Share { node, cores, gpus, memory_bytes }| Share {
            node: NodeId(node),
            amount: Amount { cores, gpus, memory: memory_bytes },
        };
        let victim = |victim: preemption::Victim| {
            anyhow::Ok((
                victim.run.context("a victim has no id")?.into(),
                method_of(victim.method()),
            ))
        };
        Ok(Self {
            beneficiary: JobId { number, index },
            shares: shares.into_iter().map(share).collect(),
            victims: victims.into_iter().map(victim).try_collect()?,
            decided,
        })
    }
}
