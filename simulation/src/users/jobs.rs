//! What is submitted, and what its owner or an operator then does to it.

use std::ops::Range;

use torsion_proto::{
    JobId, JobName, JobNumber,
    attributes::Milestone,
    wire::batch::{
        Control, Setting, Submit, Variable, change,
        control::{self, Action, Alter, Delete, Holds, Plain, Rerun},
    },
};

use super::{ADMIN, Intent};
use crate::{
    dice::Dice,
    node::Script,
    world::{SECOND, World},
};

const QUEUES: [&str; 4] = ["low", "high", "batch", "route"];

/// Numbers that no job has, and enough of them that a command on them takes several commits.
const UNUSED_NUMBERS: Range<JobNumber> = 1000..1800;

/// Odds are one in so many, and 0 is never.
pub struct Tastes {
    jobs: u64,
    meddlings: u64,
    array: u64,
    dependency: u64,
    parallel: u64,
    checkpoints: u64,
    is_preemptive: bool,
    /// Which of [`Meddling::ALL`] occur.
    meddles_by: Vec<Meddling>,
}

/// What a job was submitted with.
#[derive(Debug, Clone)]
pub struct Plan {
    pub script: Script,
    pub queue: &'static str,
    /// They are numbered from 0. Not set for a job that is no array.
    pub members: Option<u32>,
    pub slot_limit: Option<u32>,
    pub dependencies: Vec<Dependency>,
    pub is_held: bool,
    pub is_rerunnable: bool,
    pub on_node_failure: &'static str,
    pub checkpoint: &'static str,
    /// In seconds.
    pub walltime: Option<u64>,
    resources: Vec<(&'static str, String)>,
}

#[derive(Debug, Clone, Copy)]
pub struct Dependency {
    pub milestone: Milestone,
    pub target: JobName,
}

#[derive(Clone, Copy)]
enum Meddling {
    Delete,
    DeleteInSlices,
    DeleteAll,
    Clear,
    Purge,
    Hold,
    Release,
    Rerun,
    ForceRerun,
    Suspend,
    Resume,
    Checkpoint,
    Walltime,
    Shape,
    SlotLimit,
    Move,
    RunByHand,
    Administer,
}

impl Meddling {
    const ALL: [Self; 20] = [
        Self::Delete,
        Self::DeleteInSlices,
        Self::DeleteAll,
        Self::Clear,
        Self::Purge,
        Self::Hold,
        Self::Release,
        Self::Release,
        Self::Rerun,
        Self::ForceRerun,
        Self::Suspend,
        Self::Resume,
        Self::Checkpoint,
        Self::Walltime,
        Self::Shape,
        Self::SlotLimit,
        Self::Move,
        Self::RunByHand,
        Self::Administer,
        Self::Administer,
    ];
}

impl Tastes {
    pub fn draw(dice: &mut Dice) -> Self {
        Self {
            jobs: dice.within(3..=10),
            meddlings: dice.pick([0, 6, 12, 24]),
            array: dice.pick([0, 3, 6]),
            dependency: dice.pick([0, 2, 4]),
            parallel: dice.pick([0, 1, 2, 3]),
            checkpoints: dice.pick([0, 1, 1, 2]),
            is_preemptive: !dice.one_in(3),
            meddles_by: Meddling::ALL.into_iter().filter(|_| dice.one_in(2)).collect(),
        }
    }
}

impl Plan {
    /// It ends at a signal, and its script is run again.
    pub fn saves_itself(&self) -> bool {
        self.checkpoint.contains("signal")
    }

    fn settings(&self) -> Vec<Setting> {
        let limit = self.slot_limit.map(|limit| format!("%{limit}")).unwrap_or_default();
        let depend = self.dependencies.iter().map(|Dependency { milestone, target }| {
            let (kind, is_array) = (milestone, matches!(target, JobName::Array(_)));
            let kind = match kind {
                Milestone::Start if is_array => "start",
                Milestone::Start => "",
                Milestone::Ok => "ok",
                Milestone::NotOk => "notok",
                Milestone::Any => "any",
            };
            format!("after{kind}{}:{target}", if is_array { "array" } else { "" })
        });
        let settings = [
            ("job_array_request", self.members.map(|count| format!("0-{}{limit}", count - 1))),
            ("depend", depend.reduce(|one, other| format!("{one},{other}"))),
            ("Hold_Types", self.is_held.then(|| "u".into())),
            ("Rerunable", Some(self.is_rerunnable.to_string())),
            ("on_node_failure", Some(self.on_node_failure.into())),
            ("Checkpoint", Some(self.checkpoint.into())),
            ("Resource_List.walltime", self.walltime.map(|seconds| seconds.to_string())),
        ];
        let given = settings.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given.chain(self.resources.clone()).map(|(name, value)| Setting::new(name, value)).collect()
    }
}

impl World {
    pub fn plan_work(&mut self) {
        let Tastes { jobs, meddlings, .. } = self.users.tastes;
        for _ in 0..jobs {
            let time = self.dice.within(0..=self.climate.duration * 3 / 5);
            self.after(time, World::submit);
        }
        for _ in 0..meddlings {
            let time = self.dice.within(0..=self.climate.duration - SECOND);
            self.after(time, |world| _ = world.meddle(None));
        }
    }

    fn submit(&mut self) {
        let (plan, user) = (self.draw_plan(), self.dice.pick([1, 2]));
        let mut variables = vec![Variable::new("PBS_O_WORKDIR", "/work")];
        variables.extend(self.dice.one_in(2).then(|| Variable::new("OWN", "shared by some")));
        let submit = Submit {
            queue: plan.queue.into(),
            settings: plan.settings(),
            variables,
            script: plan.script.to_string().into(),
        };
        self.request(user, Intent::Submit(plan), change::Kind::Submit(submit));
    }

    fn draw_plan(&mut self) -> Plan {
        let Tastes { array, dependency, checkpoints, is_preemptive, .. } = self.users.tastes;
        let (shape, time, dice) = (self.draw_shape(), self.server_time(), &mut self.dice);
        let queue = QUEUES
            [if is_preemptive { dice.pick([0, 0, 0, 1, 1, 2]) } else { dice.pick([2, 2, 3]) }];
        let members = dice.one_in(array).then(|| dice.pick([1, 2, 3, 4]));
        let checkpoint = match dice.one_in(checkpoints) {
            true => dice.pick([
                "enabled",
                "enabled,depth=2",
                "shutdown",
                "interval=1",
                "signal=USR1,grace=3",
            ]),
            false => "none",
        };
        let length = match (queue, members) {
            (_, None) if checkpoint == "interval=1" && dice.one_in(4) => 70 * SECOND,
            ("low", _) => dice.pick([6, 15, 30]) * SECOND,
            _ => dice.pick([1, 300, 2000, 6000, 15_000]),
        };
        let mut resources = vec![("Resource_List.nodes", shape)];
        let walltime =
            (!dice.one_in(3)).then(|| length * dice.pick([3, 5, 5, 8, 40]) / 4 / SECOND + 1);
        if dice.one_in(12) {
            resources.push(("Execution_Time", (time + 10).to_string()));
        }
        let mut dependencies = Vec::new();
        while dependencies.len() < 2
            && self.dice.one_in(dependency)
            && let Some((_, target)) = self.draw_target(None)
        {
            dependencies.push(Dependency { milestone: self.dice.pick(Milestone::ALL), target });
        }
        let dice = &mut self.dice;
        Plan {
            script: Script { length, status: dice.pick([0, 0, 0, 1]) },
            queue,
            members,
            slot_limit: members.and(dice.pick([None, Some(1), Some(2)])),
            dependencies,
            is_held: dice.one_in(12),
            is_rerunnable: !dice.one_in(3),
            on_node_failure: dice.pick(["kill", "continue", "requeue", "requeue"]),
            checkpoint,
            walltime,
            resources,
        }
    }

    /// One that the cluster can run, once every node is as it was at first.
    fn draw_shape(&mut self) -> String {
        let model = &self.nodes[self.dice.below(self.nodes.len())];
        let cores = self.dice.within(1..=model.slots * 2).min(model.slots);
        let gpus = if self.dice.one_in(3) { self.dice.within(0..=model.gpus) } else { 0 };
        let able =
            self.nodes.iter().filter(|node| node.slots >= cores && node.gpus >= gpus).count();
        let is_parallel = self.dice.one_in(self.users.tastes.parallel);
        let nodes = if is_parallel { self.dice.within(2..=3).min(able as u64) } else { 1 };
        let gpus = if gpus > 0 { format!(":gpus={gpus}") } else { String::new() };
        format!("{nodes}:ppn={cores}{gpus}")
    }

    /// A job, an array or a member, and its owner.
    fn draw_target(&mut self, number: Option<JobNumber>) -> Option<(usize, JobName)> {
        let known = self.users.acknowledged.iter();
        let (number, request) =
            self.dice.among(known.filter(|(own, _)| number.is_none_or(|it| it == *own)))?;
        let Intent::Submit(plan) = &request.intent else { return None };
        let name = match plan.members {
            Some(_) if self.dice.one_in(2) => JobName::Array(*number),
            count => {
                let index = count.map(|count| self.dice.below(count as usize) as u32);
                JobId { number: *number, index }.into()
            }
        };
        Some((request.user, name))
    }

    fn meddle(&mut self, number: Option<JobNumber>) -> Option<()> {
        let running = self.dice.among(self.witness.running()).filter(|_| !self.dice.one_in(4));
        let meddling = *self.dice.among(&self.users.tastes.meddles_by)?;
        let (owner, name) = self.draw_target(number.or(running))?;
        let (number, index) =
            (name.number(), if let JobName::One(id) = name { id.index } else { None });
        let job = JobId { number, index };
        let alter = |name: &str, value: String| {
            Action::Alter(Alter { settings: vec![Setting::new(name, value)], ..Alter::default() })
        };
        let mut ids = vec![name.to_string()];
        let (holds, dice) = (Holds { types: "u".into() }, &mut self.dice);
        let (user, intent, action) = match meddling {
            Meddling::Delete | Meddling::Purge => {
                let purge = matches!(meddling, Meddling::Purge);
                let delete = Delete {
                    purge,
                    delay: dice.pick([None, Some(0), Some(9)]),
                    ..Delete::default()
                };
                let intent = Intent::Delete { job, is_purge: purge };
                (if purge { ADMIN } else { owner }, intent, Action::Delete(delete))
            }
            Meddling::DeleteInSlices => {
                ids.extend(UNUSED_NUMBERS.map(|number| number.to_string()));
                (owner, Intent::DeleteInSlices(job), Action::Delete(Delete::default()))
            }
            Meddling::DeleteAll => {
                ids = vec!["all".into()];
                (owner, Intent::DeleteAll, Action::Delete(Delete::default()))
            }
            Meddling::Clear => {
                ids = vec!["completed".into()];
                (ADMIN, Intent::Other, Action::Delete(Delete { purge: true, ..Delete::default() }))
            }
            Meddling::Hold => (owner, Intent::Hold { job, is_set: true }, Action::Hold(holds)),
            Meddling::Release => {
                (owner, Intent::Hold { job, is_set: false }, Action::Release(holds))
            }
            Meddling::Rerun | Meddling::ForceRerun => {
                let force = matches!(meddling, Meddling::ForceRerun);
                (ADMIN, Intent::Rerun { job, is_forced: force }, Action::Rerun(Rerun { force }))
            }
            Meddling::Suspend => (ADMIN, Intent::Other, Action::Signal("suspend".into())),
            Meddling::Resume => (ADMIN, Intent::Other, Action::Signal("resume".into())),
            Meddling::Checkpoint => (owner, Intent::Checkpoint(job), Action::Checkpoint(Plain {})),
            Meddling::Walltime => {
                let seconds = dice.pick([1, 10, 100]).to_string();
                (ADMIN, Intent::SetWalltime(job), alter("Resource_List.walltime", seconds))
            }
            Meddling::Shape => {
                (owner, Intent::Other, alter("Resource_List.nodes", self.draw_shape()))
            }
            Meddling::SlotLimit => {
                let limit = dice.pick([1, 2, 3]);
                let action = alter("job_array_request", format!("%{limit}"));
                (owner, Intent::SetSlotLimit(number, limit), action)
            }
            Meddling::Move => {
                let queue = dice.pick(QUEUES);
                (owner, Intent::Move(number, queue), Action::Move(queue.into()))
            }
            Meddling::RunByHand => {
                (ADMIN, Intent::RunByHand(job), Action::Run(control::Run::default()))
            }
            Meddling::Administer => return self.administer(),
        };
        self.control(user, ids, intent, action);
        // Two commands on one job meet only if they come close together.
        if self.climate.is_stormy && self.dice.one_in(3) {
            let pause = self.dice.span(3 * SECOND);
            self.after(pause, move |world| _ = world.meddle(Some(number)));
        }
        Some(())
    }

    pub(super) fn control(
        &mut self,
        user: usize,
        jobs: Vec<String>,
        intent: Intent,
        action: Action,
    ) {
        let control = Control { jobs, action: Some(action), ..Control::default() };
        self.request(user, intent, change::Kind::Control(control));
    }
}
