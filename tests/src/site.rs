//! Bare hosts, each with a network, a name and a `/var/spool` of its own. They have this machine's
//! accounts, and reach only each other.

use std::{
    fs,
    os::unix::fs::chown,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
};

use crate::{Cluster, Outcome, User, is_installed, is_root, lacks, torsion, wait_for, wait_until};

pub struct Site {
    /// Never started: it lends its directories.
    pub files: Cluster,
    hosts: Vec<Host>,
}

struct Host {
    name: String,
    /// The host lasts until this one's input closes.
    keeper: Child,
    /// A process in its namespaces.
    pid: u32,
}

impl Site {
    /// Whether a test must be skipped for want of what hosts need.
    #[track_caller]
    pub fn is_out_of_reach() -> bool {
        let has_all = is_root() && ["ip", "unshare", "nsenter"].into_iter().all(is_installed);
        lacks("root, ip, unshare and nsenter", has_all)
    }

    /// They share this machine's other files, and have nothing of Torsion but the binary. The first
    /// host has the switch.
    pub fn of(names: &[&str]) -> Self {
        Self::booted(names, |name, files| {
            let (work, binary) = (files.work(), files.binary());
            let (work, binary) = (work.display(), binary.display());
            let boot = format!(
                "echo {name} >/proc/sys/kernel/hostname; mount --bind {work}/hosts /etc/hosts
                 mount -t tmpfs -o mode=755 spool /var/spool; mount -t tmpfs -o mode=755 bin /usr/local/bin
                 [ ! -d /run/systemd ] || mount -t tmpfs none /run/systemd
                 ln -s {binary} /usr/local/bin/torsion; ip link set lo up; echo $$ >{work}/{name}.booted; exec cat"
            );
            let mut keeper = Command::new("unshare");
            keeper.args(["--net", "--uts", "--mount", "sh", "-ec", &boot]);
            keeper
        })
    }

    /// Each has a root of its own, without Torsion or its checkout, and runs systemd. They
    /// share `/home`.
    pub fn of_machines(names: &[&str]) -> Self {
        let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
        let site = Self::booted(names, |name, files| {
            let mut keeper = Command::new(tests.join("src/machine"));
            keeper.arg(name).arg(files.work());
            keeper.args([tests, torsion()].map(|path| path.parent().unwrap()));
            keeper
        });
        let (ann, homes) = (User::ann(), site.files.work().with_file_name("home"));
        fs::create_dir(homes.join(&ann.name)).unwrap();
        chown(homes.join(&ann.name), Some(ann.uid), Some(ann.gid)).unwrap();
        for host in names {
            wait_until("systemd", || {
                site.root(host, "systemctl is-active multi-user.target").status == 0
            });
        }
        site
    }

    fn booted(names: &[&str], keeper_of: impl Fn(&str, &Cluster) -> Command) -> Self {
        let mut site = Self { files: Cluster::unstarted(User::admin()), hosts: Vec::new() };
        let lines = (1..).zip(names).map(|(number, name)| format!("10.0.0.{number} {name}\n"));
        site.files.write("hosts", lines.collect::<String>() + "127.0.0.1 localhost\n");
        for (number, &name) in (1..).zip(names) {
            let mut keeper = keeper_of(name, &site.files).stdin(Stdio::piped()).spawn().unwrap();
            let sign = site.files.work().join(format!("{name}.booted"));
            let pid = wait_for("a host to boot", || {
                assert_eq!(keeper.try_wait().unwrap(), None);
                fs::read_to_string(&sign).ok()?.trim().parse().ok()
            });
            site.hosts.push(Host { name: name.into(), keeper, pid });
            let plug = match number {
                1 => "ip link add eth0 type bridge".into(),
                _ => format!(
                    "ip link add {name} type veth peer name eth0 netns {pid} && ip link set {name} up master eth0"
                ),
            };
            let switch = format!("-t{}", site.hosts[0].pid);
            Outcome::of(Command::new("nsenter").args([&switch, "--net", "sh", "-c", &plug])).ok();
            site.root(
                name,
                &format!("ip addr add 10.0.0.{number}/24 dev eth0 && ip link set eth0 up"),
            )
            .ok();
        }
        site
    }

    /// Runs `torsion setup` on the first host, and what it prints on the others.
    pub fn set_up(&self, arguments: &str) {
        let head = &self.hosts[0].name;
        for line in self.root(head, &format!("torsion setup {arguments}")).ok().lines() {
            if let Some((_, name)) = line.split_once(" --name ") {
                self.root(name.split(' ').next().unwrap(), line).ok();
            }
        }
        self.wait_for_nodes();
    }

    pub fn wait_for_nodes(&self) {
        wait_until("the nodes", || {
            self.root(&self.hosts[0].name, "pbsnodes -l down").stdout.is_empty()
        });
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
        site.root("alpha", "qmgr -c 'set server submit_hosts = n1'").ok();
        for host in ["beta", "gamma"] {
            site.root(host, &site.root("alpha", &format!("torsion servers add {host}")).ok()).ok();
        }
        site
    }

    pub fn root(&self, host: &str, line: &str) -> Outcome {
        self.sh(host, &User::admin(), line)
    }

    pub fn sh(&self, host: &str, user: &User, line: &str) -> Outcome {
        let pid = self.hosts.iter().find(|known| known.name == host).unwrap().pid;
        let ids = [("-t", pid), ("-S", user.uid), ("-G", user.gid)];
        let mut command = Command::new("nsenter");
        command
            .env_clear()
            .envs(user.environment())
            .args(ids.map(|(flag, id)| format!("{flag}{id}")));
        let line = format!("cd {}; {line}", self.files.work().display());
        Outcome::of(command.args([
            "--net", "--uts", "--mount", "--ipc", "--pid", "--cgroup", "/bin/sh", "-c", &line,
        ]))
    }

    /// Its packets vanish, and nothing tells it or the others.
    pub fn cut_off(&self, host: &str) {
        self.root(&self.hosts[0].name, &format!("ip link set {host} nomaster")).ok();
    }

    pub fn reconnect(&self, host: &str) {
        self.root(&self.hosts[0].name, &format!("ip link set {host} master eth0")).ok();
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
        // The pid may be stale, and a zombie has no namespace.
        let is_alive = format!(
            "pid=$(cat /var/spool/torque/{lock}) && [ /proc/$pid/ns/net -ef /proc/self/ns/net ]"
        );
        if self.root(host, &format!("{is_alive} && kill $pid")).status == 0 {
            wait_until("a daemon to stop", || self.root(host, &is_alive).status != 0);
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for Host { name: host, .. } in self.hosts.iter().rev() {
            if thread::panicking() {
                eprintln!(
                    "{host}: {}",
                    self.root(host, "tail -n 15 /var/spool/torque/*_logs/*; ! test -d /run/systemd/system || journalctl -n 40").stdout
                );
            }
            self.stop_mom(host);
            self.stop_server(host);
        }
        for Host { keeper, .. } in &mut self.hosts {
            // This closes its input, at which it ends.
            let _ = keeper.wait();
        }
    }
}
