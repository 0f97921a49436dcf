//! The host that the doctor runs on: its home, its commands and its daemons.

use std::{env, fs, io::ErrorKind, path::PathBuf};

use nix::sys::statvfs::statvfs;
use torsion_mom::pure::Config;
use torsion_proto::host::{self, MomHome, ServerHome, files, socket};

use super::{
    reach,
    report::{Report, Severity::*},
};
use crate::{
    cluster::service,
    daemons::{Daemon, torque},
    policy,
};

const ENOUGH_BYTES: u64 = 100 << 20;

pub struct ThisHost {
    pub name: String,
    server: ServerHome,
    pub mom: MomHome,
    pub is_server: bool,
    /// A node or a login node.
    is_member: bool,
}

impl ThisHost {
    pub fn at(home: &ServerHome) -> Self {
        let (server, mom) = (home.clone(), MomHome::new(home.root()));
        let (is_server, is_member) =
            (server.private().is_dir(), mom.tls().is_dir() && servers_in(&mom).is_some());
        Self { name: host::name(), server, mom, is_server, is_member }
    }

    /// The one that takes this host's commands.
    pub fn daemon(&self) -> Daemon {
        if self.is_server { Daemon::server(&self.server) } else { Daemon::mom(&self.mom) }
    }

    /// Returns whether commands can be expected to reach a server.
    pub fn check(&self, report: &mut Report) -> bool {
        report.looked_at("this host");
        let root = self.server.root();
        if torque::owns(root) {
            report.add(
                Fault,
                &self.name,
                format!("{} is Torque's home", root.display()),
                torque::remedy(root),
            );
            return false;
        }
        if !self.is_server && !self.is_member {
            let problem =
                format!("it belongs to no cluster: nothing is set up in {}", root.display());
            let fix = format!(
                "on the head node, run `torsion setup {}`, and here the command that it prints; for a \
                 cluster of `torsion up`, read its env file first",
                self.name
            );
            report.add(Fault, &self.name, problem, fix);
            return false;
        }
        self.check_commands(report);
        let has_server = self.is_server && self.check_server(report);
        let has_relay = self.is_member && self.check_mom(report);
        if self.is_server { has_server } else { has_relay }
    }

    fn check_commands(&self, report: &mut Report) {
        let path = env::var_os("PATH").unwrap_or_default();
        let qsub = env::split_paths(&path).map(|bin| bin.join("qsub")).find(|qsub| qsub.exists());
        let own = env::current_exe().ok();
        let is_ours = |target: PathBuf| target.ends_with("torsion") || Some(target) == own;
        match qsub {
            Some(qsub) if qsub.canonicalize().is_ok_and(is_ours) => {}
            Some(qsub) => {
                let problem = format!("the qsub on PATH, {}, is not Torsion's", qsub.display());
                report.add(
                    Warning,
                    &self.name,
                    problem,
                    "remove the old commands, or put Torsion's before them",
                )
            }
            None => report.add(
                Warning,
                &self.name,
                "there is no qsub on PATH",
                "torsion link /usr/local/bin",
            ),
        }
    }

    fn check_server(&self, report: &mut Report) -> bool {
        let policy = Some(self.server.maui_cfg()).filter(|path| fs::File::open(path).is_ok());
        if let Some(Err(error)) = policy.as_deref().map(policy::usable_text) {
            let problem =
                format!("the policy in force is an older one: {error:#}").replace('\n', "; ");
            report.add(
                Warning,
                &self.name,
                problem,
                "mend those lines; the server then reads the file by itself",
            );
        }
        let free = statvfs(&self.server.private())
            .map(|disk| disk.blocks_available() * disk.fragment_size());
        if let Some(free) = free.ok().filter(|&free| free < ENOUGH_BYTES) {
            let problem = format!("the disk of the server's store has only {} MB left", free >> 20);
            report.add(
                Warning,
                &self.name,
                problem,
                "make room; on a full disk the server takes no jobs",
            );
        }
        // Another of the host's servers may answer in its place.
        self.check_daemon(&Daemon::server(&self.server), self.server.socket(), report)
            || self.server.other_homes().exists()
    }

    fn check_mom(&self, report: &mut Report) -> bool {
        let is_running = self.check_daemon(&Daemon::mom(&self.mom), self.mom.socket(), report);
        // One that runs is asked.
        if let (false, Err(why)) = (is_running, config_in(&self.mom)) {
            let problem = format!("pbs_mom cannot start: {}, {why}", self.mom.config().display());
            report.add(Fault, &self.name, problem, "mend that line");
        }
        reach::check(self, &servers_in(&self.mom).unwrap_or_default(), report) && is_running
    }

    /// Returns whether it runs.
    fn check_daemon(&self, daemon: &Daemon, socket: PathBuf, report: &mut Report) -> bool {
        let (name, unit, is_service) = (daemon.name, daemon.unit, service::is_for_systemd(daemon));
        let is_gone = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::ConnectionRefused);
        // Only its owner can look at the lock.
        if daemon.pid().is_none()
            && socket::connect(&socket).is_err_and(|error| is_gone(error.kind()))
        {
            let start = match is_service {
                true => format!("systemctl enable --now {unit}"),
                false => format!("{name} -d {}", daemon.home.display()),
            };
            let fix =
                format!("start it, with `{start}`; if it stops again, see {}", log_of(daemon));
            report.add(Fault, &self.name, format!("{name} is not running"), fix);
            return false;
        }
        if is_service && !service::is_enabled(daemon) {
            let problem = format!("{name} will not start at the next boot");
            report.add(Warning, &self.name, problem, format!("systemctl enable {unit}"));
        }
        let binary = daemon.pid().and_then(|pid| fs::read_link(format!("/proc/{pid}/exe")).ok());
        if binary.is_some_and(|path| path.to_string_lossy().ends_with(" (deleted)")) {
            let problem = format!("{name} still runs a binary that has been replaced");
            report.add(Warning, &self.name, problem, "restart it; jobs go on running");
        }
        true
    }
}

pub fn log_of(daemon: &Daemon) -> String {
    match service::is_for_systemd(daemon) {
        true => format!("`journalctl -u {}`", daemon.unit),
        false => daemon.log.display().to_string(),
    }
}

fn config_in(home: &MomHome) -> Result<Config, String> {
    Config::parse(&files::read_optional(&home.config()).ok().flatten().unwrap_or_default())
}

/// Those that the MOM dials; none if it was never told of one.
fn servers_in(home: &MomHome) -> Option<Vec<String>> {
    let listed = |file: PathBuf| files::read_optional(&file).ok().flatten().unwrap_or_default();
    let mut servers = config_in(home).unwrap_or_default().servers;
    if servers.is_empty() {
        servers.extend(host::server_list(&listed(home.server_name())));
    }
    for learnt in host::server_list(&listed(home.servers())) {
        if !servers.contains(&learnt) {
            servers.push(learnt);
        }
    }
    Some(servers).filter(|servers| !servers.is_empty())
}
