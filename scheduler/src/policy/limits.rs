//! Limits, whether they come from maui.cfg or from qmgr.

use serde::{Deserialize, Serialize};

use super::{Flag, Kind};
use crate::Name;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Jobs,
    Cores,
    Nodes,
    /// A job's largest share of the cluster's cores or memory, counted in cores.
    Equivalents,
    Megabytes,
    /// Cores times the walltime that is left.
    CoreSeconds,
    /// The walltime that is left.
    Walltime,
}

impl Measure {
    /// Whether running jobs count for less and less in it as time passes.
    pub(crate) fn is_timed(self) -> bool {
        matches!(self, Self::CoreSeconds | Self::Walltime)
    }
}

/// Which jobs a limit counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Running,
    Idle,
    OneJob,
}

/// A job passes a soft limit only onto cores that no job within its soft limits can use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    Soft,
    Hard,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Limit {
    pub setting: Name,
    pub stage: Stage,
    pub measure: Measure,
    /// It counts apart for each credential of this kind, or for the named one alone.
    pub per: Option<(Kind, Option<Name>)>,
    pub soft: u64,
    pub hard: u64,
}

impl Limit {
    pub const NONE: u64 = u64::MAX;

    pub fn at(&self, level: Level) -> u64 {
        match level {
            Level::Soft => self.soft,
            Level::Hard => self.hard,
        }
    }

    /// Limits with the same subject replace each other.
    pub fn subject(&self) -> (Stage, Measure, Option<Kind>) {
        (self.stage, self.measure, self.per.as_ref().map(|(kind, _)| *kind))
    }

    /// Whether a QOS flag frees a job from this limit of a credential, or of the system.
    pub fn is_waived_by(&self, flag: Flag, owner: Option<Kind>) -> bool {
        let is_users = owner == Some(Kind::User);
        let users = |stage, measure| is_users && (self.stage, self.measure) == (stage, measure);
        let systems = |measure| owner.is_none() && self.measure == measure;
        match flag {
            Flag::IgnAll => owner != Some(Kind::Qos),
            Flag::IgnUser => is_users,
            Flag::IgnSystem => owner.is_none(),
            Flag::IgnJobPerUser => users(Stage::Running, Measure::Jobs),
            Flag::IgnProcPerUser => users(Stage::Running, Measure::Cores),
            Flag::IgnNodePerUser => users(Stage::Running, Measure::Nodes),
            Flag::IgnPsPerUser => users(Stage::Running, Measure::CoreSeconds),
            Flag::IgnJobQueuedPerUser => users(Stage::Idle, Measure::Jobs),
            Flag::IgnSysMaxProc => systems(Measure::Cores),
            Flag::IgnSysMaxTime => systems(Measure::Walltime),
            Flag::IgnSysMaxPs => systems(Measure::CoreSeconds),
            _ => false,
        }
    }
}
