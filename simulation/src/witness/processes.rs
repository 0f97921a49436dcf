//! Watches what really runs, whatever the server believes.

use itertools::Itertools;
use torsion_proto::{JobId, RunId};

use super::{Situation, Stage, Witness};
use crate::{node::Script, world::Millis};

/// A run's processes on one node.
#[derive(Debug, PartialEq, Eq)]
pub struct Presence {
    pub run: RunId,
    pub node: usize,
    pub activity: Activity,
    pub slots: Vec<u32>,
    pub gpus: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Working,
    Halted,
    /// A suspended job is continued so that it can act on SIGTERM, on cores that may be lent.
    WokenToEnd,
}

impl Witness {
    pub fn knows_presence(&self, shepherd: u64, presence: Option<&Presence>) -> bool {
        self.presences.get(&shepherd) == presence
    }

    pub fn note_presence(&mut self, shepherd: u64, presence: Option<Presence>) {
        let Some(presence) = presence else { return drop(self.presences.remove(&shepherd)) };
        let lends = |other: &Presence| {
            other.activity == Activity::Halted
                && other.run != presence.run
                && share_a_core(other, &presence)
        };
        let borrows = presence.activity == Activity::Working && self.presences.values().any(lends);
        self.reach_if(borrows, Situation::WorkedOnLentCore);
        self.presences.insert(shepherd, presence);
        // A sister has no tasks before the script has begun.
        let real = self.presences.values().filter(|own| self.begun.contains(&own.run));
        let clash = real.tuple_combinations().find_map(|(one, other)| self.clash(one, other));
        clash.into_iter().for_each(|why| self.fail(why));
    }

    fn clash(&self, one: &Presence, other: &Presence) -> Option<String> {
        let activities = [one.activity, other.activity];
        let is_forced = self.find(one.run.job).is_some_and(|(_, member)| member.is_forced);
        let what = if one.run == other.run {
            (one.node == other.node).then_some("a run is twice on one node")?
        } else if one.run.job == other.run.job
            && !activities.contains(&Activity::Halted)
            && !is_forced
        {
            "two runs of a job work at once"
        } else if activities == [Activity::Working; 2] && share_a_core(one, other) {
            "a core works for two jobs"
        } else if one.node == other.node && one.gpus.iter().any(|gpu| other.gpus.contains(gpu)) {
            "two jobs hold one GPU"
        } else {
            return None;
        };
        let name = |Presence { run, node, .. }: &Presence| {
            format!("{}/{} on n{node}", run.job, run.attempt)
        };
        Some(format!("{what}: {} and {}", name(one), name(other)))
    }

    pub fn note_start_order(&mut self, run: RunId) {
        if self.find(run.job).is_none_or(|(_, member)| member.starts < run.attempt) {
            self.fail(format!("job {} was sent to a node before its start was stored", run.job));
        }
    }

    /// `image` is how far it had come, if it goes on from one.
    pub fn note_script_start(&mut self, run: RunId, script: &Script, image: Option<Millis>) {
        self.reach_if(image.is_some(), Situation::Restored);
        let is_new = self.begun.insert(run);
        let Some((job, member)) = self.find(run.job) else { return };
        let repeats = member.progress.is_some_and(|done| image.is_none_or(|saved| saved < done));
        let has_cause = job.plan.on_node_failure == "requeue"
            || job.is_preemptee()
            || job.plan.saves_itself()
            || member.may_be_rerun;
        let why = if !is_new {
            "began twice"
        } else if *script != job.plan.script {
            "has another job's script"
        } else if repeats && !member.is_forced && !(job.plan.is_rerunnable && has_cause) {
            "runs again, and its owner has not allowed that"
        } else {
            self.reach_if(repeats, Situation::RanAgain);
            // One that is restored may yet be stopped before it has done anything.
            return self.note_progress(run, image.unwrap_or(0));
        };
        self.fail(format!("job {}, in run {}, {why}", run.job, run.attempt));
    }

    pub fn note_progress(&mut self, run: RunId, progress: Millis) {
        self.members_of(run.job)
            .for_each(|member| member.progress = member.progress.max(Some(progress)));
    }

    pub fn note_script_end(&mut self, run: RunId, status: i32) {
        let end = Some((run.attempt, status));
        self.members_of(run.job).for_each(|member| member.script_end = member.script_end.max(end));
    }

    pub fn note_missing_script(&mut self, job: JobId) {
        if self.find(job).is_none_or(|(_, member)| member.stage == Stage::Running) {
            self.fail(format!("the script or the variables of job {job} are lost"));
        }
    }

    pub fn note_missing_image(&mut self, run: RunId) {
        let is_wanted = self.find(run.job).is_some_and(|(_, member)| {
            (member.stage, member.starts) == (Stage::Running, run.attempt) && !member.may_be_rerun
        });
        if is_wanted {
            self.fail(format!("the image that job {} was to go on from is lost", run.job));
        }
    }
}

fn share_a_core(one: &Presence, other: &Presence) -> bool {
    one.node == other.node && one.slots.iter().any(|slot| other.slots.contains(slot))
}
