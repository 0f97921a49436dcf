//! Killing and restarting the daemons of a local cluster.

use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{Cluster, wait_for, wait_until};

impl Cluster {
    /// `daemon` is `server`, `server2` and so on, or a node's name.
    pub fn pid_of(&self, daemon: &str) -> Pid {
        let lock = if daemon.starts_with("server") {
            "server_priv/server.lock"
        } else {
            "mom_priv/mom.lock"
        };
        let lock = self.dir().join(daemon).join(lock);
        Pid::from_raw(wait_for("a pid", || fs::read_to_string(&lock).ok()?.trim().parse().ok()))
    }

    pub fn kill(&self, daemon: &str) {
        let pid = self.pid_of(daemon);
        kill(pid, Signal::SIGKILL).unwrap();
        wait_until("a daemon to die", || !Self::is_alive(pid));
    }

    /// Starts a daemon again by its documented command, and returns once it has its lock.
    pub fn restart(&self, daemon: &str) {
        self.restart_by("", daemon);
    }

    /// `wrapper` is a command that runs its arguments.
    pub fn restart_by(&self, wrapper: &str, daemon: &str) {
        let (old, home) = (self.pid_of(daemon), self.dir().join(daemon));
        let program = if daemon.starts_with("server") { "pbs_server" } else { "pbs_mom" };
        self.admin(&format!(
            "PATH={}:$PATH; {wrapper} {program} -D -d {home} >/dev/null 2>>{home}/restarts.log &",
            self.stand_ins().display(),
            home = home.display()
        ))
        .ok();
        wait_until("a daemon to start", || self.pid_of(daemon) != old);
    }

    pub fn show_logs(&self) {
        eprintln!(
            "{}",
            self.admin(&format!(
                "cd {}; tail -n 15 */*_logs/* */restarts.log",
                self.dir().display()
            ))
            .stdout
        );
    }

    /// A zombie counts as dead.
    pub fn is_alive(pid: Pid) -> bool {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    }
}

pub fn parent_of(pid: Pid) -> Pid {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap();
    Pid::from_raw(parent.trim().parse().unwrap())
}
