//! `qmgr` and `pbsnodes`: changes to the server, its queues and its nodes.

use std::collections::HashSet;

use torsion_proto::{
    Code, Refusal,
    attributes::{
        Access, Attribute, NodeAttribute, QueueAttribute, ServerAttribute, Settings, Value,
    },
    limits, resources,
    wire::batch::{Done, Manage, Object, Setting, manage::Verb, setting::Operation},
};

use super::{Caller, Machine};
use crate::{
    mail,
    model::{JobTypes, Node, Queue},
    nodes_file,
    state::Write,
};

const NODE_STATES: [&str; 8] =
    ["free", "offline", "down", "busy", "reserve", "job-exclusive", "job-sharing", "state-unknown"];

impl Machine {
    pub(super) fn manage(&mut self, caller: &Caller, manage: Manage) -> Result<Done, Refusal> {
        if caller.role(&self.state) < Access::Operator {
            return Err(Code::Unauthorized.because("error in permissions (PERM_OPorMGR)"));
        }
        let (verb, name, settings) =
            (manage.verb(), manage.name.as_str(), manage.settings.as_slice());
        if verb != Verb::Set {
            caller.require(&self.state, Access::Manager)?;
        }
        let object = manage.object();
        if object != Object::Node || !name.contains(' ') {
            return self
                .manage_one(caller, (object, verb), name, settings)
                .map(|()| Done::default());
        }
        if name.split(' ').count() > limits::NODES_AT_ONCE {
            let why = format!("at most {} nodes at once", limits::NODES_AT_ONCE);
            return Err(Code::InvalidRequest.because(why));
        }
        let refusals = name.split(' ').filter_map(|name| {
            let refusal = self.manage_one(caller, (object, verb), name, settings).err()?;
            Some(refusal.on(format!("{name:.256}")))
        });
        Ok(Done { refusals: refusals.collect(), ..Done::default() })
    }

    fn manage_one(
        &mut self,
        caller: &Caller,
        order: (Object, Verb),
        name: &str,
        settings: &[Setting],
    ) -> Result<(), Refusal> {
        match order {
            (Object::Server, Verb::Set) => self.set_server(caller, settings),
            (Object::Server, _) => Err(Code::InvalidRequest.because("the server can only be set")),
            (Object::Queue, Verb::Create) => {
                self.set_queue(caller, self.new_queue(name)?, settings)
            }
            (Object::Queue, Verb::Set) => {
                self.set_queue(caller, self.state.queue(name)?.queue.clone(), settings)
            }
            (Object::Queue, Verb::Delete) => self.delete_queue(name),
            (Object::Node, Verb::Create) => self.set_node(caller, self.new_node(name)?, settings),
            (Object::Node, Verb::Set) => {
                self.set_node(caller, self.state.nodes.find(name)?.node.clone(), settings)
            }
            (Object::Node, Verb::Delete) => {
                self.delete_node(name)?;
                self.rewrite_nodes_file();
                Ok(())
            }
        }
    }

    /// Makes the nodes what the nodes file says.
    pub fn import_nodes(&mut self, lines: Vec<nodes_file::Line>) {
        let listed: HashSet<&str> = lines.iter().map(|line| line.name.as_str()).collect();
        let names = self.state.nodes.iter().map(|entry| entry.node.name.clone());
        for name in names.filter(|name| !listed.contains(&**name)).collect::<Vec<_>>() {
            if self.delete_node(&name).is_err() {
                tracing::warn!(
                    "node {name} is not in the nodes file, but is kept for its running jobs"
                );
            }
        }
        for line in lines {
            let old = self.state.nodes.named(&line.name).map(|entry| &entry.node);
            let mut node = old.cloned().unwrap_or_else(|| self.blank_node(&line.name));
            for attribute in nodes_file::ATTRIBUTES {
                node.settings.unset(attribute);
            }
            if let Some(slots) = self.state.server.get(ServerAttribute::NpDefault) {
                node.settings.set(NodeAttribute::Slots, slots.clone());
            }
            line.settings
                .iter()
                .for_each(|(attribute, value)| node.settings.set(attribute, value.clone()));
            if old != Some(&node) {
                self.write(Write::Node(node));
            }
        }
    }

    pub fn rewrite_nodes_file(&mut self) {
        self.step.nodes_file = Some(String::new());
    }

    /// Once for a step, however many nodes it has changed.
    pub(super) fn fill_nodes_file(&mut self) {
        if let Some(text) = &mut self.step.nodes_file {
            text.extend(self.state.nodes.iter().map(|entry| entry.line.as_str()));
        }
    }

    fn change_all<A: Attribute>(
        &self,
        caller: &Caller,
        settings: &mut Settings<A>,
        changes: &[Setting],
    ) -> Result<(), Refusal> {
        changes.iter().try_for_each(|change| {
            // It becomes the `dir=` of jobs' `Checkpoint`, which must read back.
            if change.name.eq_ignore_ascii_case(QueueAttribute::CheckpointDirectory.name())
                && change.operation() == Operation::Set
                && (!change.value.starts_with('/')
                    || change.value.contains(',')
                    || change.value.len() > 4096)
            {
                let why = "it takes an absolute path without commas";
                return Err(Code::BadValue.because(why).about(&change.name));
            }
            caller.require_to_set(&self.state, A::find(&change.name)?)?;
            settings.change(change)
        })
    }

    fn set_server(&mut self, caller: &Caller, changes: &[Setting]) -> Result<(), Refusal> {
        let mut settings = self.state.server.clone();
        self.change_all(caller, &mut settings, changes)?;
        let refuse = |attribute: ServerAttribute, why: &str| {
            Err(Code::BadValue.because(why).about(attribute.name()))
        };
        let name = settings.text(ServerAttribute::Name).unwrap_or_default();
        if nodes_file::check_name(name).is_err() {
            return refuse(ServerAttribute::Name, "it must be a host name");
        }
        if name != self.state.server_name()
            && self.state.queues.values().any(|q| q.counts.unfinished() > 0)
        {
            return refuse(ServerAttribute::Name, "it is part of the ids of unfinished jobs");
        }
        // It would let a manager run a program as the server's user.
        let program = ServerAttribute::SendmailPath;
        if settings.get(program) != self.state.server.get(program) && !caller.runs_server {
            return Err(
                Code::Unauthorized.because("only whoever runs the server may set sendmail_path")
            );
        }
        let is_new = |attribute| settings.get(attribute) != self.state.server.get(attribute);
        for attribute in [ServerAttribute::MailFrom, ServerAttribute::MailDomain] {
            let address = settings.text(attribute).map(|text| text.trim_start_matches('@'));
            if is_new(attribute) && address.is_some_and(|address| !mail::is_address(address)) {
                return refuse(attribute, "it cannot be part of a mail address");
            }
        }
        if settings
            .text(ServerAttribute::SuffixAlias)
            .is_some_and(|a| nodes_file::check_name(a).is_err())
        {
            return refuse(ServerAttribute::SuffixAlias, "it must be like a host name");
        }
        let is_address = |address: &String| {
            let (host, port) = address.rsplit_once(':').unwrap_or_default();
            !host.is_empty() && !host.contains('/') && port.parse::<std::num::NonZeroU16>().is_ok()
        };
        if !settings.list(ServerAttribute::MetricsAddress).iter().all(is_address) {
            return refuse(
                ServerAttribute::MetricsAddress,
                "it takes HOST:PORT, as in 0.0.0.0:9615",
            );
        }
        // A lower number is passed over, not refused, so that saved `print server` output loads.
        if let Some(Value::Number(next)) = settings.unset(ServerAttribute::NextJobNumber) {
            self.write(Write::NextJobNumber(self.state.next_job_number.max(next as u64)));
        }
        let old_timeout = self.state.node_timeout();
        self.write(Write::Server(settings));
        if self.state.node_timeout() != old_timeout {
            self.announce_timeout(old_timeout);
        }
        Ok(())
    }

    fn new_queue(&self, name: &str) -> Result<Queue, Refusal> {
        if name.len() > limits::QUEUE_NAME_BYTES {
            return Err(Code::QueueNameTooLong.into());
        }
        // qstat tells a queue from a job id by its first character.
        if !resources::is_label(name) || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            return Err(Code::InvalidRequest
                .because("a queue's name is a letter, then letters, digits and - _ ."));
        }
        if self.state.queues.contains_key(name) {
            return Err(Code::QueueExists.into());
        }
        let rank = self.state.queues.values().map(|entry| entry.queue.rank + 1).max().unwrap_or(0);
        Ok(Queue { name: name.into(), rank, settings: Settings::default() })
    }

    fn set_queue(
        &mut self,
        caller: &Caller,
        mut queue: Queue,
        changes: &[Setting],
    ) -> Result<(), Refusal> {
        let was_route = queue.is_route();
        self.change_all(caller, &mut queue.settings, changes)?;
        let has_jobs =
            self.state.queues.get(&queue.name).is_some_and(|old| old.counts.unfinished() > 0);
        if has_jobs && queue.is_route() != was_route {
            let why = "it cannot change while the queue has unfinished jobs";
            return Err(Code::BadValue.because(why).about(QueueAttribute::Type.name()));
        }
        let known = JobTypes::ALL.map(|(name, _)| name);
        let disallowed = queue.settings.list(QueueAttribute::DisallowedTypes);
        if let Some(name) = disallowed.iter().find(|name| !known.contains(&name.as_str())) {
            return Err(Code::BadDisallowedType
                .because(format!("{name} is not one of {}", known.join(", "))));
        }
        queue.settings.set(QueueAttribute::Modified, Value::Number(self.now));
        self.write(Write::Queue(queue));
        Ok(())
    }

    fn delete_queue(&mut self, name: &str) -> Result<(), Refusal> {
        let entry = self.state.queue(name)?;
        if entry.counts.unfinished() > 0 {
            return Err(Code::QueueBusy.into());
        }
        for (_, number) in entry.finished.clone() {
            self.archive(number);
        }
        self.write(Write::RemoveQueue(name.into()));
        Ok(())
    }

    fn new_node(&self, name: &str) -> Result<Node, Refusal> {
        nodes_file::check_name(name).map_err(|why| Code::InvalidRequest.because(why))?;
        match self.state.nodes.find(name) {
            Ok(_) => Err(Code::NodeExists.into()),
            Err(_) => Ok(self.blank_node(name)),
        }
    }

    pub(super) fn blank_node(&self, name: &str) -> Node {
        let mut settings = Settings::default();
        if let Some(slots) = self.state.server.count(ServerAttribute::NpDefault) {
            settings.set(
                NodeAttribute::Slots,
                Value::Number(slots.clamp(1, limits::NODE_SLOTS).into()),
            );
        }
        Node {
            id: self.state.nodes.unused_id(),
            name: name.into(),
            settings,
            memory: None,
            longer_timeout: None,
        }
    }

    fn set_node(
        &mut self,
        caller: &Caller,
        mut node: Node,
        changes: &[Setting],
    ) -> Result<(), Refusal> {
        self.change_all(caller, &mut node.settings, changes)?;
        let refuse =
            |attribute: NodeAttribute, why| Code::BadValue.because(why).about(attribute.name());
        nodes_file::check_properties(&node.settings)
            .map_err(|why| refuse(NodeAttribute::Properties, why))?;
        // A saved `print node` also has the states that only the node itself can bring about.
        let states = node.settings.list(NodeAttribute::State);
        if states.iter().any(|state| !NODE_STATES.contains(&state.as_str())) {
            return Err(refuse(NodeAttribute::State, "it can be set to offline or free".into()));
        }
        let has = |name: &str| states.iter().any(|state| state == name);
        match has("offline") && !has("free") {
            true => node.settings.set(NodeAttribute::State, Value::List(["offline".into()].into())),
            false => drop(node.settings.unset(NodeAttribute::State)),
        }
        let old_line = self.state.nodes.get(node.id).map(|entry| nodes_file::line_of(&entry.node));
        let is_file_changed = old_line != Some(nodes_file::line_of(&node));
        self.write(Write::Node(node));
        if is_file_changed {
            self.rewrite_nodes_file();
        }
        Ok(())
    }

    fn delete_node(&mut self, name: &str) -> Result<(), Refusal> {
        let entry = self.state.nodes.find(name)?;
        if let Some(job) = entry.jobs.first() {
            return Err(
                Code::InvalidRequest.because(format!("job {} runs on it", self.state.full_id(job)))
            );
        }
        let (id, name) = (entry.node.id, entry.node.name.clone());
        self.revoke_host(&name);
        self.dismiss(id, "the node has been deleted");
        self.write(Write::RemoveNode(id));
        Ok(())
    }
}
