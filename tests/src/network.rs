//! A cluster whose daemons are each on a host of their own: a network namespace, joined to the
//! others by a bridge in the server's. Nothing of it touches this machine's own network.

use std::{
    fs,
    ops::Deref,
    process::{self, Command},
    sync::atomic::{AtomicU32, Ordering},
};

use crate::{Cluster, Outcome, wait_until};

pub struct Network {
    cluster: Cluster,
    prefix: String,
    nodes: Vec<String>,
}

impl Network {
    /// Needs root, `ip` and `nsenter`.
    pub fn up(nodes: u32, slots: u32) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let cluster = Cluster::up(nodes, slots);
        cluster.down().ok();
        let prefix = format!("torsion-{}-{}", process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let network = Self {
            cluster,
            prefix,
            nodes: (1..=nodes).map(|number| format!("n{number}")).collect(),
        };

        let hub = network.namespace("server");
        sh(&format!(
            "ip netns add {hub}; ip -n {hub} link add switch type bridge; ip -n {hub} addr add 10.0.0.254/24 dev switch; ip -n {hub} link set switch up"
        ));
        let port = network.open_to_all("server/server_priv/address");
        network.restart("server");
        for (number, node) in (1..).zip(&network.nodes) {
            let own = network.namespace(node);
            sh(&format!(
                "ip netns add {own}; ip -n {hub} link add {node} type veth peer name eth0 netns {own}
                 ip -n {own} addr add 10.0.0.{number}/24 dev eth0; ip -n {own} link set eth0 up
                 ip -n {own} link set lo up; ip -n {hub} link set {node} up master switch"
            ));
            network.open_to_all(&format!("{node}/mom_priv/address"));
            fs::write(network.dir().join(node).join("server_name"), format!("10.0.0.254:{port}"))
                .unwrap();
            network.restart(node);
        }
        network.wait_for_nodes();
        network
    }

    pub fn wait_for_nodes(&self) {
        wait_until("every node to be up", || {
            let listing = self.sh("pbsnodes -l");
            listing.status == 0 && !listing.stdout.contains("down")
        });
    }

    pub fn restart(&self, daemon: &str) {
        self.cluster
            .restart_by(&format!("nsenter --net=/run/netns/{}", self.namespace(daemon)), daemon);
    }

    /// Its packets vanish, and nothing tells it or the others.
    pub fn cut_off(&self, node: &str) {
        sh(&format!("ip -n {} link set {node} nomaster", self.namespace("server")));
    }

    pub fn reconnect(&self, node: &str) {
        sh(&format!("ip -n {} link set {node} master switch", self.namespace("server")));
    }

    /// As if its power had failed.
    pub fn crash(&self, node: &str) {
        self.cut_off(node);
        let pids = format!("ip netns pids {}", self.namespace(node));
        // Stopped first, so that none sees another die.
        wait_until("the host's processes to die", || {
            sh(&format!("kill -STOP $({pids}) 2>/dev/null || :; kill -KILL $({pids}) 2>/dev/null || :; {pids}")).is_empty()
        });
    }

    /// Has the daemon listen on every address of its host, and returns the port.
    fn open_to_all(&self, file: &str) -> String {
        let path = self.dir().join(file);
        let port = fs::read_to_string(&path).unwrap().trim().rsplit(':').next().unwrap().to_owned();
        fs::write(path, format!("0.0.0.0:{port}")).unwrap();
        port
    }

    fn namespace(&self, daemon: &str) -> String {
        format!("{}-{daemon}", self.prefix)
    }
}

impl Deref for Network {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.show_logs();
        }
        // From inside, where the addresses in its files mean something.
        let (hub, binary, dir) = (self.namespace("server"), self.binary(), self.dir());
        self.admin(&format!(
            "ip -n {hub} link set lo up; nsenter --net=/run/netns/{hub} {} down --dir {}",
            binary.display(),
            dir.display()
        ));
        let _ = fs::remove_dir_all(dir);
        for daemon in self.nodes.iter().map(String::as_str).chain(["server"]) {
            let _ = Command::new("ip").args(["netns", "delete", &self.namespace(daemon)]).status();
        }
    }
}

fn sh(script: &str) -> String {
    Outcome::of(Command::new("sh").args(["-ec", script])).ok()
}
