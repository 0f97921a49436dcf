//! Commands. Each sends its change again, under the same id, until it has an answer.

mod admin;
mod jobs;

use std::{collections::BTreeSet, rc::Rc, sync::Arc};

pub use jobs::{Dependency, Plan};
use torsion_proto::{
    JobId, JobNumber, Refusal,
    host::accounts::{Account, Membership},
    limits::RESEND_WINDOW,
    wire::batch::{Change, Done, change},
};
use torsion_server::pure::{Caller, Lookups};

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
    user: usize,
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
    Hold {
        job: JobId,
        is_set: bool,
    },
    Rerun {
        job: JobId,
        is_forced: bool,
    },
    RunByHand(JobId),
    SetSlotLimit(JobNumber, u32),
    Move(JobNumber, &'static str),
    /// A node is deleted, or may lose slots.
    Shrink,
    Other,
}

pub struct Reply {
    pub request: Rc<Request>,
    pub outcome: Result<Done, Refusal>,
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
        let (caller, mut lookups) = (self.users.callers[request.user].clone(), Lookups::default());
        let id = u128::from(request.id).to_be_bytes().to_vec().into();
        let change = Change { id, kind: Some(request.kind.clone()) };
        for number in Lookups::jobs_for(&change) {
            if self.state().is_some_and(|state| !state.jobs.contains_key(&number)) {
                lookups.archived.insert(number, self.head.disk.history(number));
            }
        }
        if let Some(outcome) = self.tell_server(|machine| machine.change(&caller, change, &lookups))
        {
            match &request.kind {
                change::Kind::Submit(_) => self.trace(format_args!("{:?}", request.intent)),
                kind => self.trace(format_args!("{kind:?}")),
            }
            self.trace(format_args!("  request {}: {outcome:?}", request.id));
            if let Some(server) = &mut self.head.server {
                server.replies.push(Reply { request: request.clone(), outcome });
            }
        }
        let patience = SECOND / 2 + self.dice.span(4 * SECOND);
        self.after(patience, |world| world.send(request));
    }

    /// Once all that it saw is durable.
    pub fn answer(&mut self, Reply { request, outcome }: Reply) {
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
