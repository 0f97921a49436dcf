//! The answers to Maui's commands, in two stages: what an answer needs is copied while the state
//! machine waits, and the answer is worked out from the copy while it goes on. A copy of the
//! scheduler shares nearly everything with it; the facts on many jobs are copied in several turns.

mod check;
mod facts;
mod nodes;
mod queue;
mod reservations;
mod roll;

pub use reservations::reservation_row;
use serde::Serialize;
use torsion_proto::{
    Code, Refusal, Timestamp,
    wire::batch::{Inquiry, inquiry::Subject},
};
use torsion_scheduler::{Kind, Name, config};

use crate::{
    answers,
    machine::Caller,
    model::Job,
    overview::{Census, NodeCell, Timeline},
    state::{POLICY_FILE, State},
};

pub enum Survey {
    /// It needs another look at the state, and others may have their turn before that.
    Copying(Box<dyn FnOnce(&State) -> Survey + Send>),
    /// The second stage, which gives JSON.
    Copied(Box<dyn FnOnce() -> Result<Vec<u8>, Refusal> + Send>),
}

/// The state as one caller may see it.
struct Scope<'a> {
    state: &'a State,
    caller: &'a Caller,
    sees_all: bool,
    now: Timestamp,
}

pub fn take(
    state: &State,
    caller: &Caller,
    inquiry: Inquiry,
    now: Timestamp,
) -> Result<Survey, Refusal> {
    let (scope, subject) =
        (Scope { state, caller, sees_all: caller.sees_all_jobs(state), now }, inquiry.subject());
    let is_diagnostic =
        matches!(subject, Subject::Priorities | Subject::Nodes | Subject::Usage | Subject::Config);
    if is_diagnostic && state.scheduler.policy().names_admins() && !caller.is_admin(state) {
        let why = "maui.cfg keeps this command for those in ADMIN1, ADMIN2 and ADMIN3";
        return Err(Code::Unauthorized.because(why));
    }
    Ok(match subject {
        Subject::Queue
        | Subject::Priorities
        | Subject::Running
        | Subject::Eligible
        | Subject::Blocked
        | Subject::Backlog => scope.queue(&inquiry),
        Subject::Job => later(scope.job(&inquiry.name)?),
        Subject::Nodes => later(scope.nodes(&inquiry.name)?),
        Subject::Reservations => later(scope.reservations(None)),
        Subject::Backfill => later(scope.backfill(inquiry.applicant.unwrap_or_default())?),
        Subject::Usage => later(scope.usage()),
        Subject::Config => later(scope.config()),
        Subject::Census => ready(Census::of(state)),
        Subject::NodeMap => ready(NodeCell::all(state)),
        Subject::Timeline => later(Timeline::of(state, scope.only_owner(), now)),
    })
}

fn later<T: Serialize>(answer: impl FnOnce() -> T + Send + 'static) -> Survey {
    Survey::Copied(Box::new(|| encode(&answer())))
}

fn ready(answer: impl Serialize + Send + 'static) -> Survey {
    later(|| answer)
}

pub fn encode(answer: &impl Serialize) -> Result<Vec<u8>, Refusal> {
    serde_json::to_vec(answer).map_err(|error| Code::System.because(error.to_string()))
}

impl Scope<'_> {
    fn sees(&self, job: &Job) -> bool {
        self.sees_all || self.caller.owns(job)
    }

    /// The caller, if others' jobs are hidden from them.
    fn only_owner(&self) -> Option<Name> {
        (!self.sees_all).then(|| self.caller.account.name.as_str().into())
    }

    fn usage(&self) -> impl FnOnce() -> answers::Usage + use<> {
        let (scheduler, now) = (self.state.scheduler.clone(), self.now);
        let (own, sees_all) = (self.caller.account.clone(), self.sees_all);
        move || {
            let mut report = scheduler.usage(now);
            report.credentials.retain(|(kind, name, _)| {
                sees_all
                    || match kind {
                        Kind::User => **name == *own.name,
                        Kind::Group => own.groups.iter().any(|group| **name == *group.name),
                        // Anyone may name any account, so having used one proves nothing.
                        Kind::Account => false,
                        Kind::Class | Kind::Qos => true,
                    }
            });
            let setting = scheduler.policy().settings().find(|(name, _)| *name == "FSPOLICY");
            answers::Usage { now, fairshare_policy: setting.unwrap_or_default().1.into(), report }
        }
    }

    fn config(&self) -> impl FnOnce() -> answers::Config + use<> {
        let (file, scheduler) = (&self.state.scheduling, self.state.scheduler.clone());
        let (text, nodes) = (
            file.text.clone(),
            Vec::from_iter(self.state.nodes.iter().map(|entry| entry.node.name.clone())),
        );
        let mut answer = answers::Config {
            from_file: file.text.is_some(),
            rejected: file.rejection.clone(),
            findings: file.findings.clone(),
            settings: Default::default(),
        };
        move || {
            let settings = scheduler.policy().settings();
            answer.settings.extend(settings.map(|(name, value)| (name.into(), value.into())));
            answer.findings.extend(config::absent_nodes(
                POLICY_FILE,
                &text.unwrap_or_default(),
                &nodes,
            ));
            answer
        }
    }
}
