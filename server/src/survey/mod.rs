//! The answers to Maui's commands, in two stages: what an answer needs is copied while the state
//! machine waits, and the answer is worked out from the copy while it goes on.

mod check;
mod facts;
mod nodes;
mod queue;
mod reservations;

use std::collections::BTreeMap;

pub use reservations::reservation_row;
use serde::Serialize;
use torsion_proto::{
    Code, Refusal, Timestamp,
    wire::batch::{Inquiry, inquiry::Subject},
};
use torsion_scheduler::{Kind, Name, NodeId, config};

use crate::{
    answers,
    machine::Caller,
    model::Job,
    overview::{Census, NodeCell, Timeline},
    state::{POLICY_FILE, State},
};

/// The second stage, which gives JSON.
pub type Survey = Box<dyn FnOnce() -> Result<Vec<u8>, Refusal> + Send>;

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
        Subject::Queue => later(scope.queue(false)),
        Subject::Priorities => later(scope.queue(true)),
        Subject::Job => later(scope.job(&inquiry.name)?),
        Subject::Nodes => later(scope.nodes(&inquiry.name)?),
        Subject::Reservations => later(scope.reservations()),
        Subject::Backfill => later(scope.backfill(inquiry.applicant.unwrap_or_default())?),
        Subject::Usage => later(scope.usage()),
        Subject::Config => later(scope.config()),
        Subject::Census => ready(Census::of(state)),
        Subject::NodeMap => ready(NodeCell::all(state)),
        Subject::Timeline => {
            let owner = (!scope.sees_all).then(|| caller.account.name.as_str().into());
            later(Timeline::of(state, owner, now))
        }
    })
}

fn later<T: Serialize>(answer: impl FnOnce() -> T + Send + 'static) -> Survey {
    Box::new(|| encode(&answer()))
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

    fn node_names(&self) -> BTreeMap<NodeId, Name> {
        self.state.nodes.iter().map(|entry| (entry.node.id, entry.node.name.clone())).collect()
    }

    fn usage(&self) -> impl FnOnce() -> answers::Usage + use<> {
        let (scheduler, now) = (&self.state.scheduler, self.now);
        let mut report = scheduler.usage(now);
        report.credentials.retain(|(kind, name, _)| {
            let own = &self.caller.account;
            self.sees_all
                || match kind {
                    Kind::User => **name == *own.name,
                    Kind::Group => own.groups.iter().any(|group| **name == *group.name),
                    // Anyone may name any account, so having used one proves nothing.
                    Kind::Account => false,
                    Kind::Class | Kind::Qos => true,
                }
        });
        let setting = scheduler.policy().settings().find(|(name, _)| *name == "FSPOLICY");
        let fairshare_policy = setting.unwrap_or_default().1.into();
        move || answers::Usage { now, fairshare_policy, report }
    }

    fn config(&self) -> impl FnOnce() -> answers::Config + use<> {
        let (file, settings) = (&self.state.scheduling, self.state.scheduler.policy().settings());
        let (text, nodes) = (file.text.clone(), Vec::from_iter(self.node_names().into_values()));
        let mut answer = answers::Config {
            from_file: file.text.is_some(),
            rejected: file.rejection.clone(),
            findings: file.findings.clone(),
            settings: settings.map(|(name, value)| (name.into(), value.into())).collect(),
        };
        move || {
            answer.findings.extend(config::absent_nodes(
                POLICY_FILE,
                &text.unwrap_or_default(),
                &nodes,
            ));
            answer
        }
    }
}
