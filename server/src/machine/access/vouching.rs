//! For whom another host may speak. Whoever is root there can claim to be anyone, so each host is
//! believed only as far as its work needs.

use std::sync::Arc;

use torsion_proto::{
    Code, Refusal,
    attributes::{Attribute, NodeAttribute, ServerAttribute as S},
    host::{self, accounts::Account},
    tls::Holder,
    wire::batch::{Change, Object, change, manage::Verb, request::Kind},
};
use torsion_scheduler::AdminLevel;

use super::{Caller, Proof, admits};
use crate::state::{NodeEntry, State};

impl Caller {
    /// A user of whom the agent with this certificate says that they are on its host.
    pub fn vouched(state: &State, holder: &Holder, account: Arc<Account>) -> Result<Self, Refusal> {
        let (server, host) = (&state.server, holder.name.as_str());
        let refuse = |why: String| Err(Code::BadHost.because(why));
        if !state.membership.admits(holder) {
            return refuse(format!("the certificate of {host} has been revoked"));
        }
        let node = state.nodes.named(host);
        let is_listed = |list| admits(server.list(list), |pattern| host::matches(pattern, host));
        if server.is_on(S::HostAclEnabled) && node.is_none() && !is_listed(S::Hosts) {
            return refuse(format!("{host} is not in the server's acl_hosts"));
        }
        let caller = Self {
            account,
            host: host.into(),
            runs_server: false,
            admin_level: None,
            proof: Proof::Agent,
        };
        let is_believed = caller.with_admin_lists(state).is_admin(state)
            || caller.may_be_root(state)
                && (is_listed(S::SubmitHosts)
                    || node.is_some_and(|node| {
                        server.is_on(S::AllowNodeSubmit) && !is_listed(S::NodeSubmitExceptions)
                            || caller.has_job_on(state, node)
                    }));
        match (is_believed, node) {
            (true, _) => Ok(caller),
            (false, None) if !is_listed(S::SubmitHosts) => {
                refuse(format!("{host} is neither a node nor in the server's submit_hosts"))
            }
            _ if caller.account.uid == 0 => Ok(Self { proof: Proof::HostOnly, ..caller }),
            _ => refuse(format!(
                "{} has no job running on {host}, which is not in the server's submit_hosts",
                caller.account.name
            )),
        }
    }

    /// The caller as they stand for one request, unless their host may not pass it on.
    pub fn asking(self, state: &State, request: &Kind) -> Result<Self, Refusal> {
        let change = match request {
            Kind::Change(Change { kind, .. }) => kind.as_ref(),
            _ => None,
        };
        if self.account.uid == 0 && change.is_some_and(|change| self.tends_own_node(state, change))
        {
            return Ok(Self { admin_level: Some(AdminLevel::Jobs), ..self });
        }
        let is_reading = matches!(
            request,
            Kind::ListJobs(_) | Kind::Describe(_) | Kind::Inquiry(_) | Kind::Await(_)
        );
        if self.proof == Proof::HostOnly && !is_reading {
            return Err(Code::Unauthorized.because(format!(
                "root on {} may only read listings, and set its own node's state and note",
                self.host
            )));
        }
        if let Some(change::Kind::Submit(_)) = change {
            self.check_submit_host(state)?;
        }
        Ok(self)
    }

    fn check_submit_host(&self, state: &State) -> Result<(), Refusal> {
        let (server, host) = (&state.server, &self.host);
        let is_listed = |list| admits(server.list(list), |pattern| host::matches(pattern, host));
        if !self.may_be_root(state) {
            let why = format!("root may submit from {host} only if acl_roots has root@{host}");
            return Err(Code::BadUser.because(why));
        }
        let is_forbidden = server.get(S::AllowNodeSubmit).is_some()
            && !server.is_on(S::AllowNodeSubmit)
            || is_listed(S::NodeSubmitExceptions);
        if is_forbidden && state.nodes.named(host).is_some() && !is_listed(S::SubmitHosts) {
            return Err(Code::BadHost.because(format!(
                "the server takes no jobs from {host}: see allow_node_submit and node_submit_exceptions"
            )));
        }
        Ok(())
    }

    /// A job of root's is the whole of any node that it runs on.
    fn may_be_root(&self, state: &State) -> bool {
        self.account.uid != 0 || self.is_named_in(state.server.list(S::Roots))
    }

    fn has_job_on(&self, state: &State, node: &NodeEntry) -> bool {
        let mut entries = node.jobs.iter().filter_map(|job| state.jobs.get(&job.number));
        entries.any(|entry| self.owns(&entry.job))
    }

    /// What a health checker does.
    fn tends_own_node(&self, state: &State, change: &change::Kind) -> bool {
        let change::Kind::Manage(manage) = change else { return false };
        (manage.verb(), manage.object()) == (Verb::Set, Object::Node)
            && state.nodes.find(&manage.name).is_ok_and(|entry| entry.node.name == self.host)
            && manage.settings.iter().all(|setting| {
                let attribute = NodeAttribute::find(&setting.name);
                matches!(attribute, Ok(NodeAttribute::State | NodeAttribute::Note))
            })
    }
}
