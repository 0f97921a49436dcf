//! Why a job waits, or can never start.

use std::fmt;

use serde::{Serialize, Serializer};
use torsion_proto::{JobId, JobNumber, resources::Span};

use crate::{Measure, Name, Shortfall, Stage, placement::Counted};

/// Where a variant has a `setting`, it is spelt as the admin wrote it: `USERCFG[ann] MAXJOB`.
#[derive(Debug, Clone, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    QueueStopped(Name),
    Limit {
        setting: Name,
        stage: Stage,
        measure: Measure,
        most: u64,
    },
    /// It asks for a `QOS`, `partition` or `account` that the list does not give its owner.
    NoAccess {
        what: &'static str,
        name: Name,
        list: &'static str,
    },
    NoPartition,
    /// It asks for more of a generic resource than exists.
    ResourceMissing {
        name: Name,
        exists: u32,
    },
    ResourceBusy(Name),
    NegativePriority,
    /// It would not fit even if every node were up and idle.
    TooLarge(Shortfall),
    /// It would not fit even if every node that is up were idle.
    NodesUnavailable(Shortfall),
    Busy(Shortfall),
    /// There is room, but this setting keeps it from some of the nodes.
    NodeRule(&'static str),
    /// There is room, but not outside this reservation.
    Reserved(Name),
    /// It is too long to run between the occurrences of this standing reservation.
    NoGap(Name),
    /// It runs only inside this reservation, or inside any if none is named.
    NeedsReservation(Option<Name>),
    /// It fits, but would delay this job, which is ahead of it.
    KeptFor(JobNumber),
    /// It fits, but this setting does not let it pass the jobs ahead.
    NoBackfill(&'static str),
    /// It fits, but only on what this suspended job has lent, and would not end in time.
    KeptForSuspended(JobId),
    /// As above, for a job that will restart from its checkpoint.
    KeptForCheckpointed(JobId),
    /// It starts once this victim, and so many others, have made way.
    Preempting(JobId, usize),
    /// It was preempted for this job, which has yet to start.
    MakingWay(JobId),
    /// A preemptor that finds no room.
    Outranked,
    NoCheckpoints,
    #[strum(serialize = "no_checkpoints")]
    NoCheckpointsAnywhere,
    /// The nodes that can restore its image have no room, or are not available.
    AwayFromImage,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::QueueStopped(queue) => write!(f, "queue {queue} is stopped"),
            Self::Limit { setting, stage, measure, most } => {
                write!(f, "{setting} allows ")?;
                match measure {
                    Measure::Jobs => write!(f, "{most}"),
                    Measure::Cores => Counted(*most, "core").fmt(f),
                    Measure::Nodes => Counted(*most, "node").fmt(f),
                    Measure::Equivalents => Counted(*most, "processor equivalent").fmt(f),
                    Measure::Megabytes => write!(f, "{most}mb of memory"),
                    Measure::CoreSeconds => Counted(*most, "core-second").fmt(f),
                    Measure::Walltime => write!(f, "{} of walltime", Span(*most)),
                }?;
                f.write_str(match stage {
                    Stage::Running => " running",
                    Stage::Idle => " waiting as eligible",
                    Stage::OneJob => " for one job",
                })
            }
            Self::NoAccess { what, name, list } => {
                write!(f, "no {list} lets this job use {what} {name}")
            }
            Self::NoPartition => f.write_str("no PLIST gives this job a partition"),
            Self::ResourceMissing { name, exists } => {
                write!(f, "needs more {name} than the {exists} that NODECFG GRES provides")
            }
            Self::ResourceBusy(name) => {
                write!(f, "too few of the generic resource {name} (NODECFG GRES) are free")
            }
            Self::NegativePriority => {
                f.write_str("its priority is below zero, and REJECTNEGPRIOJOBS is set")
            }
            Self::TooLarge(shortfall) => write!(f, "needs {shortfall} in the whole cluster"),
            Self::NodesUnavailable(shortfall) => {
                write!(f, "needs {shortfall} among the nodes that are not down, offline or busy")
            }
            Self::Busy(shortfall) => write!(f, "needs {shortfall} free"),
            Self::NodeRule(setting) => write!(f, "{setting} leaves it too few nodes"),
            Self::Reserved(name) => write!(f, "the nodes it needs are in reservation {name}"),
            Self::NoGap(rule) => write!(f, "SRCFG[{rule}] leaves no gap as long as its walltime"),
            Self::NeedsReservation(Some(name)) => {
                write!(f, "it runs only in reservation {name}, which has no room for it now")
            }
            Self::NeedsReservation(None) => {
                f.write_str("USERESERVED runs it only in a reservation, and none has room now")
            }
            Self::KeptFor(job) => write!(f, "starting now would delay job {job}, which is ahead"),
            Self::KeptForSuspended(job) => write!(f, "cores are kept for suspended job {job}"),
            Self::KeptForCheckpointed(job) => {
                write!(f, "cores are kept for checkpointed job {job}")
            }
            Self::Preempting(job, 0) => write!(f, "it starts once job {job} has made way"),
            Self::Preempting(job, others) => {
                let others = Counted(*others as u64, "other");
                write!(f, "it starts once job {job} and {others} have made way")
            }
            Self::MakingWay(job) => write!(f, "it was preempted for job {job}, which starts first"),
            Self::Outranked => {
                f.write_str("too little is free, and every preemptee has a higher priority")
            }
            Self::NoCheckpoints => f.write_str("too few free nodes can checkpoint it"),
            Self::NoCheckpointsAnywhere => {
                f.write_str("no node that is up can checkpoint it; pbsnodes says why")
            }
            Self::AwayFromImage => {
                f.write_str("it waits for the nodes on which its checkpoint can be restored")
            }
            Self::NoBackfill(setting) => write!(f, "{setting} keeps it behind the jobs ahead"),
        }
    }
}

impl std::error::Error for Reason {}

/// `{"code": "limit", "text": "..."}`: a word for scripts and a sentence for people.
impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("code", <&str>::from(self)), ("text", &self.to_string())])
    }
}
