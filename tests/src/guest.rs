//! A further host of a local cluster, which joins as a real one would.

use std::{fs, path::PathBuf};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{Cluster, Outcome, User, wait_until};

pub struct Guest<'a> {
    cluster: &'a Cluster,
    pub home: PathBuf,
}

impl Cluster {
    /// The home of a host that has yet to join, as `daemon` in the cluster's directory.
    pub fn guest(&self, daemon: &str) -> Guest<'_> {
        let home = self.dir().join(daemon);
        let private = home.join("mom_priv").display().to_string();
        self.admin(&format!("mkdir -p {private}; echo 127.0.0.1:0 >{private}/address")).ok();
        Guest { cluster: self, home }
    }

    /// The command that `torsion token` prints.
    pub fn token(&self, arguments: &str) -> String {
        self.admin(&format!("torsion token {arguments}")).ok()
    }

    /// A login node whose agent has reached the server.
    pub fn login(&self, name: &str) -> Guest<'_> {
        let guest = self.guest(name);
        guest.join(&self.token(&format!("--login {name}"))).ok();
        guest.wait_for_server();
        guest
    }

    /// Runs a command as if on the host of that daemon.
    pub fn sh_on(&self, daemon: &str, user: &User, line: &str) -> Outcome {
        self.sh_as(user, &format!("PBS_SERVER_HOME={}; {line}", self.dir().join(daemon).display()))
    }
}

impl Guest<'_> {
    pub fn join(&self, command: &str) -> Outcome {
        self.cluster.admin(&format!("{command} -d {}", self.home.display()))
    }

    pub fn sh(&self, line: &str) -> Outcome {
        self.cluster.sh_on(self.home.to_str().unwrap(), &self.cluster.user, line)
    }

    fn wait_for_server(&self) {
        wait_until("the agent to listen", || self.home.join("server.sock").exists());
        self.sh("qstat -B").ok();
    }
}

impl Drop for Guest<'_> {
    fn drop(&mut self) {
        let lock = fs::read_to_string(self.home.join("mom_priv/mom.lock")).unwrap_or_default();
        let Ok(pid) = lock.trim().parse().map(Pid::from_raw) else { return };
        let home = self.home.display().to_string();
        if fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.contains(&home))
        {
            let _ = kill(pid, Signal::SIGTERM);
            wait_until("a MOM to stop", || !Cluster::is_alive(pid));
        }
        self.cluster.admin(&format!("pbs_mom --drain -d {home}"));
    }
}
