//! The rare situations that a simulation is for. They are counted, since one that is never reached
//! is never checked.

use std::{collections::BTreeMap, fmt};

use strum::{EnumIter, IntoEnumIterator};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, EnumIter)]
pub enum Situation {
    JobEnded,
    CommitLostInCrash,
    CommitKeptUnanswered,
    CrashDuringDispatch,
    StepDroppedForFullDisk,
    Deposed,
    OrderFromDeposedServer,
    ClockJumpedAhead,
    ClockJumpedBack,
    OneSidedPartition,
    SubmissionRepeated,
    MessageRepeated,
    RunOutlivedItsMom,
    ShepherdKilled,
    PowerCutUnderRun,
    Drained,
    ThawedByLease,
    AbandonedInSilence,
    KilledForLostSister,
    WentOnWithoutSister,
    EndedAsLost,
    RequeuedAfterLoss,
    RanAgain,
    OverWalltime,
    PreemptedBySuspension,
    PreemptedByRequeue,
    PreemptedByCheckpoint,
    PreemptedByCancellation,
    SuspendedByHand,
    WorkedOnLentCore,
    ImageKept,
    Restored,
    StepFailed,
    DeletedWhileRunning,
    SliceCommitted,
    CrashAmidSlices,
    RerunByForce,
    DependentStarted,
    DependentAborted,
    SlotLimitFilled,
}

/// How often each came about.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reached(BTreeMap<Situation, u64>);

impl Reached {
    pub(super) fn count(&mut self, situation: Situation) {
        *self.0.entry(situation).or_default() += 1;
    }

    pub fn add(&mut self, other: &Self) {
        for (&situation, times) in &other.0 {
            *self.0.entry(situation).or_default() += times;
        }
    }

    pub fn missed(&self) -> Vec<Situation> {
        Situation::iter().filter(|situation| !self.0.contains_key(situation)).collect()
    }
}

impl fmt::Display for Reached {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Situation::iter().try_for_each(|situation| {
            writeln!(f, "{:>10} {situation:?}", self.0.get(&situation).unwrap_or(&0))
        })
    }
}
