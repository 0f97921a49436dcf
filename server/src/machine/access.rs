//! Who is asking, and what they may do.

mod vouching;

use std::sync::Arc;

use torsion_proto::{
    Code, Refusal,
    attributes::{Access, Attribute, ServerAttribute},
    host::{self, accounts::Account},
};

use torsion_scheduler::AdminLevel;

use crate::{model::Job, state::State};

/// As the kernel, a certificate and the account database say; nothing in here comes from the request.
#[derive(Debug, Clone)]
pub struct Caller {
    pub account: Arc<Account>,
    pub host: Arc<str>,
    /// The same user as the server's process.
    pub runs_server: bool,
    /// For one of Maui's commands, what the ADMIN lists make of the caller.
    pub admin_level: Option<AdminLevel>,
    proof: Proof,
}

/// How the server knows who is asking.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Proof {
    Kernel,
    /// The agent on `host` says so, and may say it of this user.
    Agent,
    /// The agent says that it is root, which is taken only as the word of the host itself.
    HostOnly,
}

impl Caller {
    /// A user on the server's own host.
    pub fn local(account: Arc<Account>, host: Arc<str>, runs_server: bool) -> Self {
        Self { account, host, runs_server, admin_level: None, proof: Proof::Kernel }
    }

    pub fn is_local(&self) -> bool {
        self.proof == Proof::Kernel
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

    /// As `is_in`, but a caller on another host must be admitted from that very host: a wildcard
    /// would give the right to every machine that has a certificate.
    fn is_named_in(&self, list: &[String]) -> bool {
        let names = |entry: &String| {
            entry.trim_start_matches('+').split_once('@').is_some_and(|(user, host)| {
                (user == "*" || user == self.account.name) && host::is_same(host, &self.host)
            })
        };
        self.is_in(list) && (self.is_local() || list.iter().any(names))
    }

    pub fn role(&self, state: &State) -> Access {
        let is = |level, list| {
            self.admin_level == Some(level) || self.is_named_in(state.server.list(list))
        };
        if self.runs_server || is(AdminLevel::Full, ServerAttribute::Managers) {
            Access::Manager
        } else if is(AdminLevel::Jobs, ServerAttribute::Operators) {
            Access::Operator
        } else {
            Access::Owner
        }
    }

    pub fn with_admin_lists(&self, state: &State) -> Self {
        let policy = state.scheduler.policy();
        let is_admin_host = policy.admin_hosts().iter().any(|host| host::is_same(host, &self.host));
        let admin_level =
            policy.admin_level(&self.account.name).filter(|_| self.is_local() || is_admin_host);
        Self { admin_level, ..self.clone() }
    }

    pub fn is_admin(&self, state: &State) -> bool {
        self.admin_level.is_some() || self.role(state) >= Access::Operator
    }

    pub fn sees_all_jobs(&self, state: &State) -> bool {
        self.is_admin(state)
            || self.proof == Proof::HostOnly
            || state.server.is_on(ServerAttribute::QueryOtherJobs)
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
        *job.who().user == *self.account.name && self.proof != Proof::HostOnly
    }
}

pub fn admits(list: &[String], matches: impl Fn(&str) -> bool) -> bool {
    let is_denied = list.iter().filter_map(|entry| entry.strip_prefix('-')).any(&matches);
    // A lone `+` admits everyone who is not denied.
    let mut allowed = list.iter().filter(|entry| !entry.starts_with('-'));
    !is_denied && allowed.any(|entry| entry == "+" || matches(entry.trim_start_matches('+')))
}
