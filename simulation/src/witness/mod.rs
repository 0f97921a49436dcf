//! What was promised, and whether it holds. The witness keeps books of its own, from the commands
//! and accounting records that became durable and from what really runs on the nodes; it does not
//! take the server's word for any of it.

mod accounts;
mod causes;
mod processes;
mod situations;
mod store;

use std::collections::{BTreeMap, BTreeSet};

use causes::Ailments;
pub use causes::Harm;
pub use processes::{Activity, Presence};
pub use situations::{Reached, Situation};
use torsion_proto::{JobId, JobNumber, Refusal, RunId, wire::batch::Done};

use crate::{
    users::{Intent, Plan, Request, Turn, number_in},
    world::Millis,
};

#[derive(Default)]
pub struct Witness {
    /// The first promise that was broken.
    pub breach: Option<String>,
    pub reached: Reached,
    pub now: Millis,
    /// By node.
    ailments: BTreeMap<usize, Ailments>,
    /// Each `node_timeout` that has been asked for.
    pub timeouts: BTreeSet<Millis>,
    /// A routing queue may then find a job too large.
    has_shrunk: bool,
    jobs: BTreeMap<JobNumber, Job>,
    /// The requests that have been carried out, and the job that each made.
    done: BTreeMap<u64, Option<JobNumber>>,
    /// By shepherd.
    presences: BTreeMap<u64, Presence>,
    /// Runs whose script has begun.
    begun: BTreeSet<RunId>,
    /// Each with the job that it made way for, so that it is counted once.
    victims: BTreeSet<(RunId, Option<JobId>)>,
    /// Those that were to do more for it than stand still.
    evicted: BTreeSet<RunId>,
}

struct Job {
    plan: Plan,
    owner: usize,
    /// Every one that it has been in.
    queues: Vec<&'static str>,
    members: Vec<Member>,
}

impl Job {
    fn is_preemptee(&self) -> bool {
        self.queues.contains(&"low")
    }
}

#[derive(Default)]
struct Member {
    /// By the accounting log.
    stage: Stage,
    starts: u32,
    /// Of its latest run.
    started: Millis,
    nodes: Vec<usize>,
    is_held: bool,
    /// Its deletion has been answered.
    is_deleted: bool,
    /// What has been asked for it.
    may_be_deleted: bool,
    may_be_rerun: bool,
    /// The last run that a `qrerun`, and that a hold or a `qchkpt`, can have been meant for.
    rerun_up_to: u32,
    saved_up_to: u32,
    may_have_less_time: bool,
    may_jump_the_queue: bool,
    /// Those in the step that is being noted, which came before any deletion in that.
    starts_by_hand: u32,
    /// An operator has said that its run is over, whatever its nodes do.
    is_forced: bool,
    is_purged: bool,
    /// How far any run's script has come; not set before one has begun.
    progress: Option<Millis>,
    /// The last run whose script came to its own end, and with what status.
    script_end: Option<(u32, i32)>,
}

impl Member {
    /// Commands are noted before the records of their step, and one of those may be a start.
    fn latest_run(&self) -> u32 {
        self.starts + self.starts_by_hand.max(1)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Waiting,
    Running,
    /// With no status if it was deleted while it waited.
    Over(Option<i32>),
}

impl Witness {
    pub fn fail(&mut self, why: String) {
        self.breach.get_or_insert(why);
    }

    pub fn reach(&mut self, situation: Situation) {
        self.reached.count(situation);
    }

    pub fn reach_if(&mut self, is_reached: bool, situation: Situation) {
        if is_reached {
            self.reach(situation);
        }
    }

    pub fn running(&self) -> impl Iterator<Item = JobNumber> {
        let is_running = |job: &Job| job.members.iter().any(|it| it.stage == Stage::Running);
        self.jobs.iter().filter(move |(_, job)| is_running(job)).map(|(&number, _)| number)
    }

    /// To be called when its step has become durable.
    pub fn note_turn(&mut self, Turn { request, outcome, .. }: &Turn) {
        // Any turn of these may delete, even one of a request that has been sent again.
        let allow = |member: &mut Member| member.may_be_deleted = true;
        match request.intent {
            Intent::DeleteInSlices(job) => self.members_of(job).for_each(allow),
            Intent::DeleteAll => {
                let own = self.jobs.values_mut().filter(|job| job.owner == request.user);
                own.flat_map(|job| &mut job.members).for_each(allow);
            }
            _ => {}
        }
        match outcome {
            Some(outcome) => self.note_answer(request, outcome),
            None => self.reach(Situation::SliceCommitted),
        }
    }

    fn note_answer(&mut self, request: &Request, outcome: &Result<Done, Refusal>) {
        let (Ok(done), number) = (outcome, number_in(outcome)) else { return };
        if let Some(earlier) = self.done.insert(request.id, number) {
            self.reach_if(number.is_some(), Situation::SubmissionRepeated);
            if let Some((one, other)) = earlier.zip(number).filter(|_| earlier != number) {
                self.fail(format!("one submission made the jobs {one} and {other}"));
            }
            return;
        }
        // With a refusal, some members may still have been acted on.
        let is_whole = done.refusals.is_empty();
        match request.intent {
            Intent::Submit(ref plan) => {
                number.into_iter().for_each(|it| self.add_job(it, plan, request.user))
            }
            Intent::Delete { job, is_purge } if is_whole => self.members_of(job).for_each(|it| {
                (it.may_be_deleted, it.is_deleted) = (true, true);
                (it.is_forced, it.is_purged) = (it.is_forced || is_purge, it.is_purged || is_purge);
            }),
            Intent::DeleteInSlices(job) => self.members_of(job).for_each(|it| it.is_deleted = true),
            Intent::Hold { job, is_set } if is_whole => self.members_of(job).for_each(|it| {
                it.is_held = is_set;
                it.saved_up_to = if is_set { it.latest_run() } else { it.saved_up_to };
            }),
            Intent::Checkpoint(job) => {
                self.members_of(job).for_each(|it| it.saved_up_to = it.latest_run())
            }
            Intent::SetWalltime(job) => {
                self.members_of(job).for_each(|member| member.may_have_less_time = true)
            }
            Intent::Rerun { job, is_forced } if is_whole || self.members_of(job).count() > 1 => {
                self.reach_if(is_forced && is_whole, Situation::RerunByForce);
                self.members_of(job).for_each(|member| {
                    (member.may_be_rerun, member.is_forced) = (true, member.is_forced || is_forced);
                    member.rerun_up_to = member.latest_run();
                });
            }
            Intent::RunByHand(job) if is_whole => self.members_of(job).for_each(|it| {
                it.may_jump_the_queue = true;
                it.starts_by_hand += u32::from(!it.is_deleted);
            }),
            Intent::SetSlotLimit(number, limit) if is_whole => {
                self.jobs.entry(number).and_modify(|job| job.plan.slot_limit = Some(limit));
            }
            Intent::Shrink => self.has_shrunk = true,
            Intent::Move(number, queue) if is_whole => {
                self.jobs.entry(number).and_modify(|job| job.queues.push(queue));
            }
            _ => {}
        }
    }

    fn add_job(&mut self, number: JobNumber, plan: &Plan, owner: usize) {
        let member = |_| Member { is_held: plan.is_held, ..Member::default() };
        let members = (0..plan.members.unwrap_or(1)).map(member).collect();
        let job = Job { plan: plan.clone(), owner, queues: vec![plan.queue], members };
        if self.jobs.insert(number, job).is_some() {
            self.fail(format!("two jobs have the number {number}"));
        }
    }

    /// All of them, for an id with no index.
    fn members_of(&mut self, id: JobId) -> impl Iterator<Item = &mut Member> {
        let all = self.jobs.get_mut(&id.number).into_iter().flat_map(|job| &mut job.members);
        let named = all.zip(0..).filter(move |(_, index)| id.index.is_none_or(|own| own == *index));
        named.map(|(member, _)| member)
    }

    fn find(&self, id: JobId) -> Option<(&Job, &Member)> {
        let job = self.jobs.get(&id.number)?;
        Some((job, job.members.get(id.member() as usize)?))
    }

    fn unfinished(&self) -> Option<String> {
        self.jobs.iter().find_map(|(number, job)| {
            let is_open = |(_, member): &(usize, &Member)| !matches!(member.stage, Stage::Over(_));
            let (index, member) = job.members.iter().enumerate().find(is_open)?;
            Some(format!("member {index} of job {number} is {:?}", member.stage))
        })
    }
}
