//! The model to the store's records, and back.

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use internment::ArcIntern;
use prost::Message;
use torsion_proto::{
    JobId,
    attributes::{Attribute, Dependencies, JobAttribute, Settings, Side},
    resources::Resource,
    wire::store,
};
use torsion_scheduler::{Credentials, NodeId, Wishes};

use super::{
    key::{CANCELLATION_PART, JOB_PART, RUN_PART, VARIANT_PART, WAIT_PART, tag},
    scheduling,
};
use crate::{
    model::{
        Active, BlobId, Cancellation, ChangeId, Job, Needs, Node, Origin, Phase, Queue, Receipt,
        Run, Share, Variant, Wait, system_priority, wishes_in,
    },
    state::Write,
};

/// What jobs that are alike have one copy of.
pub type Interned = (ArcIntern<Origin>, ArcIntern<Needs>);

pub fn damaged(key: &[u8]) -> String {
    format!("record {} is damaged", key.escape_ascii())
}

/// The write that put this record.
pub fn decode(key: &[u8], value: Bytes) -> Result<Write> {
    Ok(match key {
        [tag::SERVER] => {
            Write::Server(Settings::from_wire(&store::Server::decode(value)?.settings)?)
        }
        [tag::NEXT_JOB_NUMBER] => Write::NextJobNumber(u64::decode(value)?),
        [tag::QUEUE, ..] => Write::Queue(store::Queue::decode(value)?.try_into()?),
        [tag::NODE, ..] => Write::Node(store::Node::decode(value)?.try_into()?),
        [tag::JOB | tag::HISTORY, _, _, _, _, _, _, _, _, part, ..] => match *part {
            JOB_PART => Write::Job(store::Job::decode(value)?.try_into()?),
            RUN_PART => Write::Run(store::Run::decode(value)?.try_into()?),
            CANCELLATION_PART => Write::Cancellation(store::Cancellation::decode(value)?.into()),
            VARIANT_PART => {
                let store::Variant { serial, members, job } = Message::decode(value)?;
                let job: Job = job.context("a variant has no job")?.try_into()?;
                let members = members.unwrap_or_default().into();
                Write::Variant(job.number, serial, Some(Variant { members, job }))
            }
            WAIT_PART => Write::Wait(store::Wait::decode(value)?.try_into()?),
            _ => bail!("no such part of a job"),
        },
        [tag::RECEIPT, ..] => Write::Receipt(store::Receipt::decode(value)?.try_into()?),
        [tag::POLICY] => Write::Policy(store::Policy::decode(value)?.text),
        [tag::RESERVATION, ..] => {
            Write::Reservation(scheduling::decode_reservation(Message::decode(value)?)?)
        }
        [tag::MEMBERSHIP, ..] => Write::Membership(Message::decode(value)?),
        [tag::PREEMPTION, ..] => Write::Preemption(store::Preemption::decode(value)?.try_into()?),
        [tag::IMPORT, ..] => Write::Import(Message::decode(value)?),
        [tag::LEDGER] => Write::Ledger(scheduling::decode_ledger(Message::decode(value)?)?),
        _ => bail!("no such kind of record"),
    })
}

impl From<&Queue> for store::Queue {
    fn from(queue: &Queue) -> Self {
        Self { name: queue.name.to_string(), rank: queue.rank, settings: queue.settings.to_wire() }
    }
}

impl TryFrom<store::Queue> for Queue {
    type Error = anyhow::Error;

    fn try_from(queue: store::Queue) -> Result<Self> {
        let settings = Settings::from_wire(&queue.settings)?;
        Ok(Self { name: queue.name.into(), rank: queue.rank, settings })
    }
}

impl From<&Node> for store::Node {
    fn from(node: &Node) -> Self {
        let (name, settings) = (node.name.to_string(), node.settings.to_wire());
        Self {
            name,
            id: node.id.0,
            settings,
            memory_bytes: node.memory,
            longer_timeout: node.longer_timeout,
        }
    }
}

impl TryFrom<store::Node> for Node {
    type Error = anyhow::Error;

    fn try_from(node: store::Node) -> Result<Self> {
        let settings = Settings::from_wire(&node.settings)?;
        Ok(Self {
            id: NodeId(node.id),
            name: node.name.into(),
            settings,
            memory: node.memory_bytes,
            longer_timeout: node.longer_timeout,
        })
    }
}

impl From<&Job> for store::Job {
    fn from(job: &Job) -> Self {
        let blob = |id: BlobId| Bytes::copy_from_slice(&id.0);
        Self {
            number: job.number,
            queue: job.who().queue.to_string(),
            user: job.who().user.to_string(),
            group: job.who().group.to_string(),
            host: job.origin.host.clone(),
            origin: job.origin.variables.clone(),
            settings: job.settings.to_wire(),
            resources: job.needs.list.to_wire(),
            script: blob(job.script),
            variables: job.variables.map(blob).unwrap_or_default(),
            created: job.created,
            modified: job.modified,
            eligible: job.eligible,
            deferred: job.deferred,
            holds: job.holds.iter().map(Into::into).collect(),
            system_priority: job.needs.wishes.system_priority.map(scheduling::encode_priority),
            particulars: job.particulars.as_deref().cloned(),
            defaulted: job.needs.defaulted.iter().map(ToString::to_string).collect(),
        }
    }
}

impl TryFrom<store::Job> for Job {
    type Error = anyhow::Error;

    fn try_from(job: store::Job) -> Result<Self> {
        let settings = Settings::from_wire(&job.settings)?;
        let account = settings.text(JobAttribute::Account).map(Into::into);
        let who = Credentials {
            user: job.user.as_str().into(),
            group: job.group.as_str().into(),
            queue: job.queue.as_str().into(),
            account,
        };
        let list = Settings::from_wire(&job.resources)?;
        let wishes = Wishes {
            system_priority: job.system_priority.and_then(system_priority),
            // A request that an earlier release only recorded must not keep the server down.
            ..wishes_in(&list, &settings).unwrap_or_default()
        };
        let origin = Origin::new(who, job.host.clone(), &job.origin);
        let needs = Needs::new(list, wishes, |it| {
            job.defaulted.iter().any(|name| Resource::named(name) == Some(*it))
        })?;
        assemble((origin, needs), settings, job)
    }
}

/// Takes from `job` only what is in neither of the others.
pub fn assemble(
    (origin, needs): Interned,
    settings: Settings<JobAttribute>,
    job: store::Job,
) -> Result<Job> {
    let (blob, mut holds) = (|bytes: &[u8]| bytes.try_into().map(BlobId), job.holds.into_iter());
    Ok(Job {
        number: job.number,
        origin,
        needs,
        settings: settings.into(),
        script: blob(&job.script)?,
        variables: (!job.variables.is_empty()).then(|| blob(&job.variables)).transpose()?,
        created: job.created,
        modified: job.modified,
        eligible: job.eligible,
        deferred: job.deferred,
        holds: std::array::from_fn(|_| holds.next().unwrap_or_default().into()).into(),
        particulars: job.particulars.map(Box::new),
    })
}

pub fn encode_variant(serial: u32, Variant { members, job }: &Variant) -> store::Variant {
    store::Variant { serial, members: Some(members.into()), job: Some(job.into()) }
}

impl From<Wait> for store::Wait {
    fn from(wait: Wait) -> Self {
        let dependency = Dependencies { jobs: vec![wait.into()], on: 0 }.to_string();
        Self { number: wait.waiter.number, index: wait.waiter.index, dependency }
    }
}

impl TryFrom<store::Wait> for Wait {
    type Error = anyhow::Error;

    fn try_from(store::Wait { number, index, dependency }: store::Wait) -> Result<Self> {
        let mut list: Dependencies = dependency.parse().map_err(anyhow::Error::msg)?;
        let one = list.jobs.pop().context("a dependency names no job")?;
        Ok(Self {
            waiter: JobId { number, index },
            is_deadline: one.side == Side::Until,
            milestone: one.milestone,
            target: one.job,
            count: one.count,
        })
    }
}

impl From<&Cancellation> for store::Cancellation {
    fn from(cancellation: &Cancellation) -> Self {
        let Cancellation { number, members, time, requestor, reason, dependency, exit_status } =
            cancellation.clone();
        let members = Some((&members).into());
        Self { number, members, time, requestor, reason, dependency, exit_status }
    }
}

impl From<store::Cancellation> for Cancellation {
    fn from(stored: store::Cancellation) -> Self {
        let store::Cancellation {
            number,
            members,
            time,
            requestor,
            reason,
            dependency,
            exit_status,
        } = stored;
        let members = members.unwrap_or_default().into();
        Self { number, members, time, requestor, reason, dependency, exit_status }
    }
}

impl From<&Run> for store::Run {
    fn from(run: &Run) -> Self {
        let share = |share: &Share| store::run::Share {
            node: share.node.to_string(),
            slots: Some((&share.slots).into()),
            gpus: Some((&share.gpus).into()),
            memory_bytes: share.memory,
        };
        let record = Self {
            id: Some(run.id.into()),
            started: run.started,
            shares: run.shares.iter().map(share).collect(),
            usage: Some(run.usage),
            earlier: run.earlier.clone(),
            past: run.past.as_deref().cloned(),
            ..Self::default()
        };
        match run.phase.clone() {
            Phase::Active(Active { contacts, on_node_failure, stopping, conduct }) => Self {
                contacts,
                on_node_failure: on_node_failure.into(),
                stopping: stopping.map(|stopping| *stopping),
                conduct: conduct.map(|conduct| *conduct),
                ..record
            },
            Phase::Requeued(end) => Self { end: Some(end), requeued: true, ..record },
            Phase::Ended(end) => Self { end: Some(end), ..record },
        }
    }
}

impl TryFrom<store::Run> for Run {
    type Error = anyhow::Error;

    fn try_from(run: store::Run) -> Result<Self> {
        let share = |share: store::run::Share| Share {
            node: share.node.into(),
            slots: share.slots.unwrap_or_default().into(),
            gpus: share.gpus.unwrap_or_default().into(),
            memory: share.memory_bytes,
        };
        let on_node_failure = run.on_node_failure();
        Ok(Self {
            earlier: run.earlier,
            past: run.past.map(Box::new),
            id: run.id.context("a run has no id")?.into(),
            started: run.started,
            shares: run.shares.into_iter().map(share).collect(),
            usage: run.usage.unwrap_or_default(),
            phase: match run.end {
                None => Phase::Active(Active {
                    contacts: run.contacts,
                    on_node_failure,
                    stopping: run.stopping.map(Box::new),
                    conduct: run.conduct.map(Box::new),
                }),
                Some(end) if run.requeued => Phase::Requeued(end),
                Some(end) => Phase::Ended(end),
            },
        })
    }
}

impl From<&Receipt> for store::Receipt {
    fn from(Receipt { change, time, done }: &Receipt) -> Self {
        let id = Bytes::copy_from_slice(&change.random);
        Self { id, uid: change.uid, time: *time, done: Some(done.clone()) }
    }
}

impl TryFrom<store::Receipt> for Receipt {
    type Error = anyhow::Error;

    fn try_from(receipt: store::Receipt) -> Result<Self> {
        let change = ChangeId { uid: receipt.uid, random: receipt.id.as_ref().try_into()? };
        Ok(Self { change, time: receipt.time, done: receipt.done.unwrap_or_default() })
    }
}
