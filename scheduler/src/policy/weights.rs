//! Maui's priority: a weighted sum of components, each a weighted sum of factors.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

/// Shown as the word that stands before WEIGHT and CAP in its settings.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumString,
)]
#[strum(serialize_all = "UPPERCASE")]
#[serde(rename_all = "UPPERCASE")]
pub enum Component {
    Cred,
    Fs,
    Service,
    Target,
    Res,
}

/// Shown as the word that stands before WEIGHT and CAP in its settings.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumString,
)]
#[strum(serialize_all = "UPPERCASE")]
#[serde(rename_all = "UPPERCASE")]
pub enum Factor {
    User,
    Group,
    Account,
    Class,
    Qos,
    FsUser,
    FsGroup,
    FsAccount,
    FsClass,
    FsQos,
    QueueTime,
    XFactor,
    UserPrio,
    TargetQueueTime,
    TargetXFactor,
    Node,
    Proc,
    Mem,
    Ps,
    Pe,
    Walltime,
    UProc,
    UJob,
}

impl Factor {
    pub fn component(self) -> Component {
        use Factor::*;
        match self {
            User | Group | Account | Class | Qos => Component::Cred,
            FsUser | FsGroup | FsAccount | FsClass | FsQos => Component::Fs,
            QueueTime | XFactor | UserPrio => Component::Service,
            TargetQueueTime | TargetXFactor => Component::Target,
            Node | Proc | Mem | Ps | Pe | Walltime | UProc | UJob => Component::Res,
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Weight {
    pub weight: f64,
    /// The most that counts, before it is weighted; 0 for no cap.
    pub cap: f64,
}

impl Weight {
    pub fn capped(self, value: f64) -> f64 {
        if self.cap > 0.0 { value.min(self.cap) } else { value }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Weights {
    pub components: BTreeMap<Component, Weight>,
    pub factors: BTreeMap<Factor, Weight>,
    /// The expansion factor takes a shorter walltime to be this long.
    pub least_walltime: u64,
    pub allow_negative: bool,
    pub reject_negative: bool,
    /// A job's wait counts even while an idle limit blocks it.
    pub always_accrue: bool,
    /// A `qsub -p` above zero counts too.
    pub users_may_raise: bool,
}

impl Weights {
    /// Whether a waiting job's priority can pass that of a running one while nothing happens.
    pub fn can_rise(&self) -> bool {
        self.can_reorder() || self.factors.get(&Factor::QueueTime).is_some_and(|w| w.weight > 0.0)
    }

    /// Whether one waiting job can overtake another while nothing happens.
    pub fn can_reorder(&self) -> bool {
        self.factors.iter().any(|(factor, weight)| {
            let drifts = matches!(factor.component(), Component::Fs | Component::Target)
                || *factor == Factor::XFactor;
            weight.cap > 0.0 || (drifts && weight.weight != 0.0)
        })
    }
}
