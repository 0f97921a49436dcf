//! Who is asking, and what they may do.

use std::sync::Arc;

use torsion_proto::{
    Code, Refusal,
    attributes::{Access, Attribute, ServerAttribute},
    host::{self, accounts::Account},
};

use torsion_scheduler::AdminLevel;

use crate::{model::Job, state::State};

/// As the kernel and the account database say; nothing in here comes from the request.
#[derive(Debug, Clone)]
pub struct Caller {
    pub account: Arc<Account>,
    pub host: Arc<str>,
    /// The same user as the server's process.
    pub runs_server: bool,
    /// For one of Maui's commands, what the ADMIN lists make of the caller.
    pub admin_level: Option<AdminLevel>,
}

impl Caller {
    /// A user on the server's own host.
    pub fn local(account: Arc<Account>, host: Arc<str>, runs_server: bool) -> Self {
        Self { account, host, runs_server, admin_level: None }
    }

    /// `user@host`
    pub fn requestor(&self) -> String {
        format!("{}@{}", self.account.name, self.host)
    }

    /// Whether an access list of `[+|-]USER[@HOST]` admits the caller. A `-` entry always wins.
    pub fn is_in(&self, list: &[String]) -> bool {
        admits(list, |entry| {
            let (user, host) = entry.split_once('@').unwrap_or((entry, "*"));
            (user == "*" || user == self.account.name) && host::matches(host, &self.host)
        })
    }

    pub fn role(&self, state: &State) -> Access {
        let is =
            |level, list| self.admin_level == Some(level) || self.is_in(state.server.list(list));
        if self.runs_server || is(AdminLevel::Full, ServerAttribute::Managers) {
            Access::Manager
        } else if is(AdminLevel::Jobs, ServerAttribute::Operators) {
            Access::Operator
        } else {
            Access::Owner
        }
    }

    pub fn with_admin_lists(&self, state: &State) -> Self {
        let admin_level = state.scheduler.policy().admin_level(&self.account.name);
        Self { admin_level, ..self.clone() }
    }

    pub fn is_admin(&self, state: &State) -> bool {
        self.admin_level.is_some() || self.role(state) >= Access::Operator
    }

    pub fn sees_all_jobs(&self, state: &State) -> bool {
        self.is_admin(state) || state.server.is_on(ServerAttribute::QueryOtherJobs)
    }

    pub fn require(&self, state: &State, needed: Access) -> Result<(), Refusal> {
        match (self.role(state) >= needed, needed) {
            (true, _) => Ok(()),
            (false, Access::Operator) => {
                Err(Code::Unauthorized.because("only an operator may do this"))
            }
            (false, _) => Err(Code::Unauthorized.because("only a manager may do this")),
        }
    }

    pub fn require_to_set(&self, state: &State, attribute: impl Attribute) -> Result<(), Refusal> {
        match self.role(state) >= attribute.definition().access {
            true => Ok(()),
            false => Err(Refusal::from(Code::ReadOnly).about(attribute.name())),
        }
    }

    pub fn owns(&self, job: &Job) -> bool {
        *job.who().user == *self.account.name
    }
}

pub fn admits(list: &[String], matches: impl Fn(&str) -> bool) -> bool {
    let is_denied = list.iter().filter_map(|entry| entry.strip_prefix('-')).any(&matches);
    // A lone `+` admits everyone who is not denied.
    let mut allowed = list.iter().filter(|entry| !entry.starts_with('-'));
    !is_denied && allowed.any(|entry| entry == "+" || matches(entry.trim_start_matches('+')))
}
