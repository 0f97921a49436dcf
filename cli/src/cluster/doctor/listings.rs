//! What the server lists of itself, its queues, its nodes and its hosts.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use torsion_client::{Client, Error};
use torsion_proto::{
    VERSION, host, tls,
    wire::{
        batch::{Object, Status},
        membership::{Roster, ServerStatus, server_status::Role},
    },
};

use super::report::{Report, Severity::*};
use crate::{
    cluster::{hosts, servers, settings::items},
    commands::shared::text::counted,
};

pub struct Listings {
    server: Status,
    servers: Vec<ServerStatus>,
    queues: Vec<Status>,
    nodes: Vec<Status>,
    /// Only a manager gets it.
    roster: Option<Roster>,
}

impl Listings {
    pub fn fetch(client: &mut Client) -> Result<Self, Error> {
        Ok(Self {
            server: client.describe(Object::Server, "")?.pop().unwrap_or_default(),
            servers: servers::list(client).unwrap_or_default(),
            queues: client.describe(Object::Queue, "")?,
            nodes: client.describe(Object::Node, "")?,
            roster: hosts::roster(client).ok(),
        })
    }

    pub fn are_a_managers(&self) -> bool {
        self.roster.is_some()
    }

    /// Of those that are `named`, or else of all.
    pub fn nodes_that_are_up(&self, named: &[String]) -> Result<Vec<&str>> {
        for name in named {
            let is_node = self.nodes.iter().any(|node| host::is_same(&node.name, name));
            ensure!(is_node, "no node is called {name:.300}");
        }
        let is_wanted =
            |node: &&str| named.is_empty() || named.iter().any(|name| host::is_same(name, node));
        let up = self.nodes.iter().filter(|node| node.get("status").is_some());
        Ok(up.map(|node| node.name.as_str()).filter(is_wanted).collect())
    }

    /// Where users submit: the login nodes, or else the server's host, which may be `this_host`.
    pub fn submit_hosts(&self, this_host: Option<&str>) -> Vec<String> {
        let logins = items(self.server.get("submit_hosts")).filter(|name| tls::is_name(name));
        let logins: Vec<_> = logins.map(String::from).collect();
        if logins.is_empty() { vec![this_host.unwrap_or(&self.server.name).into()] } else { logins }
    }

    pub fn check(&self, report: &mut Report) {
        report.looked_at("the server");
        self.check_server(report);
        report.looked_at(counted(self.queues.len(), "queue"));
        self.check_default_queue(report);
        self.queues.iter().for_each(|queue| self.check_queue(queue, report));
        report.looked_at(counted(self.nodes.len(), "node"));
        self.check_hosts(report);
        self.nodes.iter().for_each(|node| self.check_node(node, report));
    }

    fn version(&self) -> &str {
        self.server.get("pbs_version").unwrap_or_default()
    }

    fn check_server(&self, report: &mut Report) {
        if !is_on(&self.server, "scheduling") {
            report.add(
                Fault,
                "server",
                "scheduling is off, so no job starts",
                qmgr("set server scheduling = true"),
            );
        }
        if self.version() != VERSION {
            let problem =
                format!("it is of release {}, and this command of {VERSION}", self.version());
            report.add(Warning, "server", problem, FINISH_UPGRADE);
        }
        let silent = self.servers.iter().filter(|status| status.role() == Role::Silent);
        for server in silent.filter_map(|status| status.server.as_ref()) {
            let fix =
                "run `torsion doctor` there; if it is gone for good, `torsion servers remove` it";
            report.add(Warning, &server.name, "the leader does not hear from this server", fix);
        }
    }

    fn has_queue(&self, name: &str) -> bool {
        self.queues.iter().any(|queue| queue.name == name)
    }

    fn check_default_queue(&self, report: &mut Report) {
        let create = |name: &str| {
            qmgr(&format!(
                "create queue {name} queue_type = execution, enabled = true, started = true"
            ))
        };
        match (self.server.get("default_queue"), self.queues.first()) {
            (Some(name), _) if self.has_queue(name) => {}
            (Some(name), _) => report.add(
                Fault,
                "server",
                format!("the default queue, {name}, does not exist"),
                create(name),
            ),
            (None, None) => report.add(
                Fault,
                "server",
                "there is no queue",
                "`torsion setup` on the head node makes one",
            ),
            (None, Some(first)) => {
                let fix = qmgr(&format!("set server default_queue = {}", first.name));
                report.add(Warning, "server", "there is no default queue, so qsub needs -q", fix);
            }
        }
    }

    fn check_queue(&self, queue: &Status, report: &mut Report) {
        let (name, place) = (&queue.name, format!("queue {}", queue.name));
        let severity = if self.server.get("default_queue") == Some(name) { Fault } else { Warning };
        let mut add = |problem: &str, fix: String| report.add(severity, &place, problem, fix);
        if !is_on(queue, "enabled") {
            add("it is disabled, and takes no jobs", format!("qenable {name}"));
        }
        if !is_on(queue, "started") {
            add("it is stopped, so its jobs only wait", format!("qstart {name}"));
        }
        let mut destinations = items(queue.get("route_destinations"));
        let set = |setting: &str| qmgr(&format!("set queue {name} {setting}"));
        match queue.get("queue_type") {
            None => add("it has no type", set("queue_type = execution")),
            Some("Route")
                if !destinations.any(|to| self.has_queue(to.split('@').next().unwrap_or(to))) =>
            {
                add("it routes to no queue that exists", set("route_destinations = QUEUE"))
            }
            Some(_) => {}
        }
    }

    fn check_hosts(&self, report: &mut Report) {
        if self.nodes.is_empty() {
            let fix = "on the head node, run `torsion setup NODE...`, and on each the command that it prints";
            report.add(Fault, "server", "there is no node", fix);
        } else if self.nodes.iter().all(|node| is(node, "down") || is(node, "offline")) {
            report.add(
                Fault,
                "server",
                "every node is down or offline",
                "see the warnings about them",
            );
        }
        let Some(roster) = &self.roster else { return };
        let known = roster
            .hosts
            .iter()
            .map(|host| &host.name)
            .chain(self.nodes.iter().map(|node| &node.name));
        let mut known: HashSet<_> = known.collect();
        let invited = roster
            .tokens
            .iter()
            .filter(|token| !token.is_for_server)
            .flat_map(|token| &token.hosts);
        for name in invited.filter(|name| known.insert(name)) {
            let fix =
                "run its `torsion join` command there, or withdraw the token with `torsion revoke`";
            report.add(Warning, name, "it has a token, and has not joined", fix);
        }
    }

    fn check_node(&self, node: &Status, report: &mut Report) {
        let name = &node.name;
        if is(node, "offline") {
            let note = node.get("note").map(|note| format!(" ({note})")).unwrap_or_default();
            report.add(
                Warning,
                name,
                format!("it is offline{note}"),
                "`pbsnodes -c NODE` brings it back",
            );
        }
        let Some(status) = node.get("status") else { return self.explain_absence(name, report) };
        let fact = |key: &str| {
            status.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
        };
        if let Some(message) = fact("message") {
            report.add(
                Warning,
                name,
                format!("it reports: {message}"),
                "mend that; the node then comes back by itself",
            );
        }
        if let Some(version) = fact("version").filter(|&version| version != self.version()) {
            let problem = format!(
                "its pbs_mom is of release {version}, and the server of {}",
                self.version()
            );
            report.add(Warning, name, problem, FINISH_UPGRADE);
        }
        if let Some(why) = fact("checkpoint").and_then(|text| text.strip_prefix("none ")) {
            let is_used =
                self.queues.iter().any(|queue| queue.get("checkpoint_defaults").is_some());
            let fix = "for checkpoints, run pbs_mom as root and install CRIU, nftables and iproute2; \
                       $criu in mom_priv/config names a criu that is not on PATH";
            report.add(
                if is_used { Warning } else { Note },
                name,
                format!("it cannot take checkpoints {why}"),
                fix,
            );
        }
        // Under `torsion up` the nodes share their cores.
        let cores =
            fact("ncpus").filter(|&cores| cores != "1" && !is_on(&self.server, "ignore_node_load"));
        if let (Some("1"), Some(cores)) = (node.get("np"), cores) {
            let problem = format!("it has {cores} cores, and jobs get only one");
            report.add(Note, name, problem, qmgr(&format!("set node NODE np = {cores}")));
        }
    }

    fn explain_absence(&self, name: &str, report: &mut Report) {
        let is_in = |roster: &Roster| {
            roster.hosts.iter().any(|host| host.is_member && host.name.eq_ignore_ascii_case(name))
        };
        match self.roster.as_ref().map(is_in) {
            Some(false) => {
                let fix = "run `torsion setup NODE...` on the head node, and on each the command that it prints";
                report.add(Warning, name, "it has not joined, or has been revoked", fix)
            }
            _ => report.add(
                Warning,
                name,
                "it is down: its pbs_mom has no connection to the server",
                "run `torsion doctor` there",
            ),
        }
    }
}

const FINISH_UPGRADE: &str =
    "finish the upgrade: the servers first, then the nodes, and restart each daemon";

fn is_on(status: &Status, flag: &str) -> bool {
    status.get(flag) == Some("True")
}

fn is(node: &Status, state: &str) -> bool {
    items(node.get("state")).any(|own| own == state)
}

fn qmgr(command: &str) -> String {
    format!("qmgr -c '{command}'")
}
