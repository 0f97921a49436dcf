//! Asking the nodes what jobs would find there, and judging their answers.

use std::{net::SocketAddr, thread};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use torsion_client::Client;
use torsion_proto::{
    host::accounts::{self, Who},
    tls,
    wire::{
        task::{answer, call},
        tunnel::{Errand, Examination, Questions, open::Purpose},
    },
};

use super::{
    clock::{self, Window},
    listings::Listings,
    report::{Report, Severity::*, some_of},
    this_host::ThisHost,
    users,
};
use crate::{
    commands::shared::text::counted,
    node::{LocalMom, read_answer},
};

const AT_ONCE: usize = 16;
/// More failed logins than this could look like an attack.
const NODES_THAT_LOG_IN: usize = 3;

/// Examines `nodes` for a manager, and this host's own for its root.
pub fn check(
    (host, listings): (&ThisHost, &Listings),
    nodes: &[&str],
    users: Vec<String>,
    client: &Client,
    report: &mut Report,
) {
    let uid_of = |name: &String| Some(accounts::look_up(&Who::Name(name.clone())).ok()??.uid);
    let judge = Judge { host: &host.name, uids: users.iter().map(uid_of).collect() };
    let submit_hosts = listings.submit_hosts(host.is_server.then_some(&host.name));
    let questions = Questions { users, submit_hosts, ..Questions::default() };
    if listings.are_a_managers() {
        let answers = ask_all(nodes, client, |place| Questions {
            tries_logins: place < NODES_THAT_LOG_IN,
            ..questions.clone()
        });
        nodes.iter().zip(&answers).for_each(|(node, answer)| judge.node(node, answer, report));
        check_sisters(nodes, &answers, client, report);
    } else if let Some(own) =
        tls::node_name(&host.mom.tls()).ok().filter(|own| nodes.contains(&&**own))
    {
        let errand = errand(&own, Questions { tries_logins: true, ..questions.clone() });
        let mom = LocalMom { home: host.mom.root().into() };
        let answer = timed(|| Ok(mom.call(call::Kind::Errand(errand))?));
        judge.node(&own, &answer, report);
    } else {
        let problem = "the nodes' users, clocks, cgroups and output were not looked at";
        return report.add(
            Note,
            &host.name,
            problem,
            "run `torsion doctor` as root on the head node",
        );
    }
    report.looked_at(counted(questions.users.len(), "user"));
}

type Answer = Result<(Examination, Window)>;

fn errand(node: &str, questions: Questions) -> Errand {
    Errand { node: node.into(), questions: Some(questions.into()), ..Errand::default() }
}

fn timed(ask: impl FnOnce() -> Result<answer::Kind>) -> Answer {
    let (answer, window) = Window::around(ask);
    match answer? {
        answer::Kind::Diagnosis(found) => Ok((
            *found.examination.context("its pbs_mom, or the server, is of an older release")?,
            window,
        )),
        answer::Kind::Failure(failure) => bail!(failure.message),
        _ => bail!("its answer does not fit the question"),
    }
}

/// `questions` is given each node's place.
fn ask_all(
    nodes: &[&str],
    client: &Client,
    questions: impl Fn(usize) -> Questions + Sync,
) -> Vec<Answer> {
    let ask = |(place, node): &(usize, &&str)| {
        let purpose = Purpose::Errand(errand(node, questions(*place)));
        timed(|| Ok(read_answer(client.another().tunnel(purpose)?)?))
    };
    let numbered = nodes.iter().enumerate().collect_vec();
    let shares = numbered.chunks(nodes.len().div_ceil(AT_ONCE).max(1));
    thread::scope(|scope| {
        let askers =
            shares.map(|share| scope.spawn(|| share.iter().map(ask).collect_vec())).collect_vec();
        askers.into_iter().flat_map(|asker| asker.join().unwrap_or_default()).collect()
    })
}

/// Has each node dial the next, which tries every node's port at a cost that grows with their number.
fn check_sisters(nodes: &[&str], answers: &[Answer], client: &Client, report: &mut Report) {
    let address = |answer: &Answer| answer.as_ref().ok()?.0.address.parse::<SocketAddr>().ok();
    let known =
        nodes.iter().zip(answers).filter_map(|(node, answer)| Some((*node, address(answer)?)));
    let (local, mut ring): (Vec<_>, Vec<_>) =
        known.partition(|(_, address)| address.ip().is_loopback());
    if ring.is_empty() {
        ring = local;
    } else {
        for (node, address) in local {
            let problem = format!(
                "other nodes look for it at {}, so jobs on several nodes fail",
                address.ip()
            );
            let fix = "in its /etc/hosts, give the server's name the address that the other hosts use, \
                       and restart pbs_mom";
            report.add(Fault, node, problem, fix);
        }
    }
    if ring.len() < 2 {
        return;
    }
    let next = |place: usize| ring[(place + 1) % ring.len()];
    let diallers = ring.iter().map(|(node, _)| *node).collect_vec();
    let answers = ask_all(&diallers, client, |place| Questions {
        sister: next(place).1.to_string(),
        ..Questions::default()
    });
    for (place, answer) in answers.into_iter().enumerate() {
        if let Some((found, _)) = answer.ok().filter(|(found, _)| !found.sister_error.is_empty()) {
            let (sister, address) = next(place);
            let problem = format!(
                "another node cannot reach its port {}, so jobs on several nodes fail: {}",
                address.port(),
                found.sister_error
            );
            report.add(
                Fault,
                sister,
                problem,
                "in its firewall, open the nodes to each other: MPI needs more ports still",
            );
        }
    }
}

struct Judge<'a> {
    host: &'a str,
    /// Of the users who were asked about, on this host.
    uids: Vec<Option<u32>>,
}

impl Judge<'_> {
    fn node(&self, node: &str, answer: &Answer, report: &mut Report) {
        let (found, window) = match answer {
            Ok(answer) => answer,
            Err(why) => {
                return report.add(
                    Warning,
                    node,
                    format!("it cannot be examined: {why}"),
                    "run `torsion doctor` there",
                );
            }
        };
        if let Some(skew) = window.skew(found.clock_millis) {
            report.add(
                Warning,
                node,
                format!("its clock is {skew} that of {}", self.host),
                clock::FIX,
            );
        }
        if !found.cgroup_shortfall.is_empty() {
            let fix = "run pbs_mom as root, through torsion-mom.service where there is systemd; in a \
                       container, /sys/fs/cgroup must be writable";
            report.add(
                Warning,
                node,
                format!("for want of cgroups, {}", found.cgroup_shortfall),
                fix,
            );
        }
        if !found.config_error.is_empty() {
            let problem = format!(
                "its pbs_mom keeps its old settings, and would not start again: {}",
                found.config_error
            );
            report.add(Warning, node, problem, "mend that line");
        }
        self.users(node, found, report);
        check_output(node, found, report);
    }

    fn users(&self, node: &str, found: &Examination, report: &mut Report) {
        let missing = found
            .users
            .iter()
            .filter(|user| user.uid.is_none())
            .map(|user| &user.name)
            .collect_vec();
        if !missing.is_empty() {
            report.add(
                Fault,
                node,
                format!("there is no account for {}", some_of(&missing)),
                users::FIX,
            );
        }
        let homes = found
            .users
            .iter()
            .map(|user| &user.missing_home)
            .filter(|home| !home.is_empty())
            .collect_vec();
        if !homes.is_empty() {
            report.add(
                Warning,
                node,
                format!("these homes do not exist: {}", some_of(&homes)),
                "mount or create them: a job starts in its owner's home",
            );
        }
        let differing = found
            .users
            .iter()
            .zip(&self.uids)
            .filter(|(user, own)| user.uid.zip(**own).is_some_and(|(its, own)| its != own));
        let differing = differing.map(|(user, _)| &user.name).collect_vec();
        if !differing.is_empty() {
            let problem = format!(
                "these users have other uids than on {}: {}",
                self.host,
                some_of(&differing)
            );
            report.add(Note, node, problem, "make them agree, if the hosts share a file system");
        }
    }
}

fn check_output(node: &str, found: &Examination, report: &mut Report) {
    for route in found.routes.iter().filter(|route| !route.obstacle.is_empty()) {
        let problem = format!(
            "the output of {}'s jobs cannot be copied to {}: {}",
            route.user, route.host, route.obstacle
        );
        let fix = "if the hosts share /home, add `$usecp *:/home /home` to mom_priv/config on each node; \
                   else let users log in there from the nodes without a password";
        report.add(Warning, node, problem, fix);
    }
    if found.undelivered_files > 0 {
        let fix = "`qstat -f JOB` says why; give the files to their owners, and remove them";
        report.add(Warning, node, "there is output in undelivered/, in its home", fix);
    }
}
