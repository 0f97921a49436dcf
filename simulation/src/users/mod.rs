//! Commands. Each sends its change again, under the same id, until it has an answer.

mod admin;
mod jobs;

use std::{collections::BTreeSet, fmt::Debug, rc::Rc, sync::Arc};

pub use jobs::{Dependency, Plan};
use torsion_proto::{
    JobId, JobNumber, Refusal,
    host::accounts::{Account, Membership},
    limits::RESEND_WINDOW,
    wire::batch::{Change, Done, change},
};
use torsion_server::pure::{Caller, Lookups, Undertaking};

use crate::{
    dice::Dice,
    world::{Millis, SECOND, World},
};

/// The first runs the server.
const NAMES: [&str; 3] = ["admin", "ann", "bob"];
const ADMIN: usize = 0;

pub struct Users {
    /// The odds of each feature differ from seed to seed, and many are left out.
    tastes: jobs::Tastes,
    callers: [Caller; 3],
    /// Requests that have had no answer yet.
    waiting: BTreeSet<u64>,
    /// The jobs whose submission was answered.
    acknowledged: Vec<(JobNumber, Rc<Request>)>,
}

#[derive(Debug)]
pub struct Request {
    pub id: u64,
    pub user: usize,
    pub intent: Intent,
    kind: change::Kind,
    first_sent: Millis,
}

/// What a change means for the promises. A job id with no index is the whole job.
#[derive(Debug)]
pub enum Intent {
    Submit(Plan),
    Delete {
        job: JobId,
        is_purge: bool,
    },
    /// Among so many other ids that it takes several commits.
    DeleteInSlices(JobId),
    /// Every job of the user's.
    DeleteAll,
    Hold {
        job: JobId,
        is_set: bool,
    },
    Rerun {
        job: JobId,
        is_forced: bool,
    },
    Checkpoint(JobId),
    SetWalltime(JobId),
    RunByHand(JobId),
    SetSlotLimit(JobNumber, u32),
    Move(JobNumber, &'static str),
    /// A node is deleted, or may lose slots.
    Shrink,
    Other,
}

impl Request {
    fn change(&self) -> Change {
        let id = u128::from(self.id).to_be_bytes().to_vec().into();
        Change { id, kind: Some(self.kind.clone()) }
    }
}

/// What the server has made of a request in one step.
pub struct Turn {
    pub request: Rc<Request>,
    undertaking: Undertaking,
    /// `None` if it needs another turn.
    pub outcome: Option<Result<Done, Refusal>>,
}

impl Users {
    pub fn draw(dice: &mut Dice) -> Self {
        let caller = |user: usize| {
            let group = Membership { name: "staff".into(), gid: 100 };
            let account = Account {
                name: NAMES[user].into(),
                uid: 1000 + user as u32,
                home: "/home".into(),
                shell: "/bin/sh".into(),
                primary_group: group.clone(),
                groups: vec![group],
            };
            Caller::local(Arc::new(account), "head".into(), user == ADMIN)
        };
        Self {
            tastes: jobs::Tastes::draw(dice),
            callers: std::array::from_fn(caller),
            waiting: BTreeSet::new(),
            acknowledged: Vec::new(),
        }
    }

    pub fn are_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }
}

impl World {
    fn request(&mut self, user: usize, intent: Intent, kind: change::Kind) {
        let request = Request { id: self.unique(), user, intent, kind, first_sent: self.now };
        self.users.waiting.insert(request.id);
        self.send(Rc::new(request));
    }

    fn send(&mut self, request: Rc<Request>) {
        if self.now - request.first_sent > RESEND_WINDOW.as_millis() as Millis {
            self.users.waiting.remove(&request.id);
        }
        if !self.users.waiting.contains(&request.id) {
            return;
        }
        self.take_turn(request.clone(), request.change().into());
        let patience = SECOND / 2 + self.dice.span(4 * SECOND);
        self.after(patience, |world| world.send(request));
    }

    fn take_turn(&mut self, request: Rc<Request>, mut undertaking: Undertaking) -> Option<()> {
        let (caller, mut lookups) = (self.users.callers[request.user].clone(), Lookups::default());
        for number in Lookups::jobs_for(&request.change()) {
            if self.state().is_some_and(|state| !state.jobs.contains_key(&number)) {
                lookups.archived.insert(number, self.head.disk.history(number));
            }
        }
        let outcome = self
            .tell_server(|machine| machine.advance(&caller, &mut undertaking, &lookups))?
            .transpose();
        match &request.intent {
            // Its ids, and their refusals, would fill pages.
            intent @ Intent::DeleteInSlices(_) => {
                self.trace(format_args!("{intent:?}"));
                self.trace(format_args!(
                    "  request {}: is over: {}",
                    request.id,
                    outcome.is_some()
                ));
            }
            intent => {
                let shown: &dyn Debug =
                    if let Intent::Submit(_) = intent { intent } else { &request.kind };
                self.trace(format_args!("{shown:?}"));
                self.trace(format_args!("  request {}: {outcome:?}", request.id));
            }
        }
        self.head.server.as_mut()?.turns.push(Turn { request, undertaking, outcome });
        Some(())
    }

    /// Once all that it saw is durable.
    pub fn end_turn(&mut self, Turn { request, undertaking, outcome }: Turn) {
        let Some(outcome) = outcome else {
            self.take_turn(request, undertaking);
            return;
        };
        let is_lost = self.is_unlucky(self.climate.late_message / 4);
        if is_lost || !self.users.waiting.remove(&request.id) {
            return;
        }
        if let (Intent::Submit(_), Some(number)) = (&request.intent, number_in(&outcome)) {
            self.users.acknowledged.push((number, request));
        }
    }
}

/// Of the job that was submitted.
pub fn number_in(outcome: &Result<Done, Refusal>) -> Option<JobNumber> {
    Some(torsion_proto::JobName::parse(&outcome.as_ref().ok()?.job_id)?.0.number())
}
