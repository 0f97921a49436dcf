//! Bare hosts, each with a network, a name and a `/var/spool` of its own, and nothing of Torsion
//! but the binary. They share this machine's accounts and `/tmp`, and reach only each other.

use std::{
    fs,
    process::{Child, Command, Stdio},
    thread,
};

use crate::{Cluster, Outcome, User, wait_until};

pub struct Site {
    /// Never started: it lends its directories.
    pub files: Cluster,
    /// Each with the process that keeps its namespaces.
    hosts: Vec<(String, Child)>,
}

impl Site {
    /// The first host has the switch. Needs root, `ip`, `unshare` and `nsenter`.
    pub fn of(names: &[&str]) -> Self {
        let mut site = Self { files: Cluster::unstarted(User::admin()), hosts: Vec::new() };
        let lines = (1..).zip(names).map(|(number, name)| format!("10.0.0.{number} {name}\n"));
        site.files.write("hosts", lines.collect::<String>() + "127.0.0.1 localhost\n");
        let (work, binary) = (site.files.work(), site.files.binary());
        let (work, binary) = (work.display(), binary.display());
        for (number, name) in (1..).zip(names) {
            let boot = format!(
                "echo {name} >/proc/sys/kernel/hostname; mount --bind {work}/hosts /etc/hosts
                 mount -t tmpfs -o mode=755 spool /var/spool; mount -t tmpfs -o mode=755 bin /usr/local/bin
                 ln -s {binary} /usr/local/bin/torsion; ip link set lo up; touch {work}/{name}.booted; exec cat"
            );
            let mut keeper = Command::new("unshare");
            keeper.args(["--net", "--uts", "--mount", "sh", "-ec", &boot]).stdin(Stdio::piped());
            let keeper = keeper.spawn().unwrap();
            let pid = keeper.id();
            site.hosts.push((name.to_string(), keeper));
            wait_until("a host to boot", || fs::exists(format!("{work}/{name}.booted")).unwrap());
            let plug = match number {
                1 => "ip link add eth0 type bridge".into(),
                _ => format!(
                    "ip link add {name} type veth peer name eth0 netns {pid} && ip link set {name} up master eth0"
                ),
            };
            site.root(names[0], &plug).ok();
            site.root(
                name,
                &format!("ip addr add 10.0.0.{number}/24 dev eth0 && ip link set eth0 up"),
            )
            .ok();
        }
        site
    }

    /// The node `n1`, and the servers `alpha`, `beta` and `gamma`.
    pub fn with_three_servers() -> Self {
        let site = Self::of(&["n1", "alpha", "beta", "gamma"]);
        site.files.write("config", "$usecp *:/ /\n$source_login_batch false\n");
        for host in ["n1", "alpha", "beta", "gamma"] {
            site.root(host, "torsion link /usr/local/bin").ok();
        }
        let queue = "create queue batch queue_type=execution, enabled=true, started=true";
        let server = "set server scheduling=true, default_queue=batch, ignore_node_load=true";
        site.root("alpha", &format!("pbs_server && qmgr -c '{queue}' && qmgr -c '{server}'")).ok();
        // The node joins while there is one server, and has to learn of the others by itself.
        site.root("n1", &site.root("alpha", "torsion token n1").ok()).ok();
        site.root("n1", "install -m 644 config /var/spool/torque/mom_priv/").ok();
        for host in ["beta", "gamma"] {
            site.root(host, &site.root("alpha", &format!("torsion servers add {host}")).ok()).ok();
        }
        site
    }

    pub fn root(&self, host: &str, line: &str) -> Outcome {
        self.sh(host, &User::admin(), line)
    }

    pub fn sh(&self, host: &str, user: &User, line: &str) -> Outcome {
        let (_, keeper) = self.hosts.iter().find(|(name, _)| name == host).unwrap();
        let ids = [("-t", keeper.id()), ("-S", user.uid), ("-G", user.gid)];
        let mut command = Command::new("nsenter");
        command
            .env_clear()
            .envs(user.environment())
            .args(ids.map(|(flag, id)| format!("{flag}{id}")));
        let line = format!("cd {}; {line}", self.files.work().display());
        Outcome::of(command.args(["--net", "--uts", "--mount", "/bin/sh", "-c", &line]))
    }

    /// Its packets vanish, and nothing tells it or the others.
    pub fn cut_off(&self, host: &str) {
        self.root(&self.hosts[0].0, &format!("ip link set {host} nomaster")).ok();
    }

    pub fn reconnect(&self, host: &str) {
        self.root(&self.hosts[0].0, &format!("ip link set {host} master eth0")).ok();
    }

    /// Ends the host's jobs and its MOM.
    pub fn stop_mom(&self, host: &str) {
        self.stop(host, "mom_priv/mom.lock");
        self.root(host, "torsion pbs_mom --drain");
    }

    pub fn stop_server(&self, host: &str) {
        self.stop(host, "server_priv/server.lock");
    }

    fn stop(&self, host: &str, lock: &str) {
        let pid = self.root(host, &format!("cat /var/spool/torque/{lock}")).stdout;
        let Ok(pid) = pid.trim().parse().map(nix::unistd::Pid::from_raw) else { return };
        let (_, keeper) = self.hosts.iter().find(|(name, _)| name == host).unwrap();
        let network = |pid: String| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
        if network(pid.to_string()) == network(keeper.id().to_string()) {
            let _ = nix::sys::signal::kill(pid, nix::sys::signal::SIGTERM);
            wait_until("a daemon to stop", || !Cluster::is_alive(pid));
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for (host, _) in self.hosts.iter().rev() {
            if thread::panicking() {
                eprintln!(
                    "{host}: {}",
                    self.root(host, "tail -n 15 /var/spool/torque/*_logs/*").stdout
                );
            }
            self.stop_mom(host);
            self.stop_server(host);
        }
        for (_, keeper) in &mut self.hosts {
            // This closes its input, at which it ends.
            let _ = keeper.wait();
        }
    }
}
