//! USERCFG, GROUPCFG, ACCOUNTCFG, CLASSCFG, QOSCFG and SYSCFG.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray, VariantNames};

use super::{HostPattern, Limit, Sharing};
use crate::{Method, Name};

/// The kinds of credential. A queue is a class to Maui.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(Display, EnumString, VariantArray, VariantNames)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Kind {
    User,
    Group,
    Account,
    Class,
    Qos,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct CredentialPolicy {
    pub priority: Option<f64>,
    pub target: Option<Target>,
    pub limits: Vec<Limit>,
    /// A QOS's OMAX limits, which replace those of a job's other credentials.
    pub overrides: Vec<Limit>,
    pub qos: AccessList,
    pub partitions: AccessList,
    pub accounts: AccessList,
    pub flags: BTreeSet<Flag>,
    pub service: Service,
    /// A QOS's own PREEMPTPOLICY and PREEMPTMINTIME.
    pub method: Option<Method>,
    pub least_run: Option<u64>,
    pub sharing: Option<Sharing>,
    pub hosts: Option<HostPattern>,
    pub features: Option<Vec<String>>,
    pub cores_per_node: Option<u32>,
    pub default_walltime: Option<u64>,
    pub overrun: Option<u64>,
}

/// QLIST with QDEF, PLIST with PDEF, or ALIST with ADEF.
#[derive(Debug, Clone, Default)]
pub(crate) struct AccessList {
    pub names: Option<Vec<Name>>,
    pub combine: Combine,
    pub default: Option<Name>,
}

/// How one credential's list meets those of a job's other credentials.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Combine {
    #[default]
    Add,
    /// `&`: only what every such list has.
    Intersect,
    /// `^`: this list alone.
    Only,
}

/// What a QOS adds to the service weights, and the service that it aims for.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Service {
    pub queue_time_weight: f64,
    pub expansion_weight: f64,
    pub queue_time_target: Option<u64>,
    pub expansion_target: Option<f64>,
}

/// A fairshare target, in percent of all usage.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub percent: f64,
    pub kind: TargetKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TargetKind {
    Both,
    /// `+`: it only raises priority.
    Floor,
    /// `-`: it only lowers priority.
    Ceiling,
}

/// QFLAGS and JOBFLAGS.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[derive(Display, EnumString, VariantNames)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Flag {
    #[strum(to_string = "DEDICATED", serialize = "DEDICATEDNODE")]
    Dedicated,
    IgnAll,
    IgnUser,
    IgnSystem,
    IgnJobPerUser,
    IgnProcPerUser,
    IgnNodePerUser,
    IgnPsPerUser,
    IgnJobQueuedPerUser,
    IgnSysMaxProc,
    IgnSysMaxTime,
    IgnSysMaxPs,
    NoBf,
    NoReservation,
    ReserveAlways,
    #[strum(to_string = "USERESERVED", serialize = "ADVRES")]
    UseReserved,
    /// Next to run.
    Ntr,
    Preemptor,
    Preemptee,
}
