//! A large cluster for benchmarks: real servers, simulated nodes, and many users.

mod moms;
mod queue;

use std::{fs, thread};

pub use moms::{Heard, Moms};
pub use queue::{POLICY, job_of_some_shape};
use torsion_client::Client;
use torsion_proto::{
    host::{self, ServerHome},
    limits,
    wire::batch::{Manage, Object, Setting, change, manage::Verb},
};

use crate::{Cluster, User, is_root};

pub const CORES: u32 = 32;
/// Far from the ids of real accounts.
const FIRST_ID: u32 = 3_000_000;
const USERS_IN_A_GROUP: u32 = 10;

/// Its simulated nodes are `s1`, `s2` and so on. The one real node, `n1`, is offline.
pub struct LargeCluster {
    /// Dropped first, so that no node dials a server that is going down.
    pub moms: Moms,
    pub cluster: Cluster,
    /// Only the servers know them. Without root, there is just the one who runs the benchmark.
    pub users: Vec<User>,
}

impl LargeCluster {
    /// Returns once every node has joined.
    pub fn up(servers: u32, nodes: u32, users: u32, policy: &str) -> Self {
        host::raise_open_file_limit().unwrap();
        let cluster = Cluster::under(policy, &format!("--servers {servers} --np 1"));
        cluster.admin("pbsnodes -o n1").ok();
        let users = if is_root() { make_up_users(&cluster, users) } else { vec![User::admin()] };
        let large = Self { moms: Moms::start(), cluster, users };
        for number in 1..=servers {
            let name = if number == 1 { "server".into() } else { format!("server{number}") };
            large.cluster.kill(&name);
            large.restart(&name);
        }
        large.add_nodes(nodes);
        large
    }

    pub fn home(&self) -> ServerHome {
        ServerHome::new(self.cluster.dir().join("server"))
    }

    /// With the admin's rights.
    pub fn client(&self) -> Client {
        Client::at(self.home())
    }

    /// As `Cluster::restart`, for a server.
    pub fn restart(&self, server: &str) {
        let mounts = format!(
            "for file in passwd group; do mount --bind {}/$file /etc/$file; done",
            self.cluster.work().display()
        );
        let wrapper = format!(r#"unshare --mount sh -ec '{mounts}; exec "$@"' sh"#);
        self.cluster.restart_by(if is_root() { &wrapper } else { "" }, server);
    }

    fn add_nodes(&self, count: u32) {
        let names: Vec<_> = (1..=count).map(|number| format!("s{number}")).collect();
        for names in names.chunks(limits::NODES_AT_ONCE) {
            let create = Manage {
                verb: Verb::Create.into(),
                object: Object::Node.into(),
                name: names.join(" "),
                settings: vec![Setting::new("np", CORES.to_string())],
            };
            self.client().change(change::Kind::Manage(create)).unwrap();
        }
        // No more may apply at once from one address.
        let at_once = limits::FAILED_JOINS as usize;
        thread::scope(|scope| {
            for names in names.chunks(names.len().div_ceil(at_once).max(1)) {
                scope.spawn(move || {
                    let mut client = self.client();
                    names.iter().for_each(|name| self.moms.enrol(&mut client, name));
                });
            }
        });
        self.moms.await_all();
    }
}

/// In copies of the machine's account files, which each server gets in a mount namespace.
fn make_up_users(cluster: &Cluster, count: u32) -> Vec<User> {
    let user = |number| User {
        name: format!("user{number}"),
        uid: FIRST_ID + number,
        gid: FIRST_ID + number / USERS_IN_A_GROUP,
        home: format!("/home/user{number}").into(),
    };
    let users: Vec<_> = (0..count).map(user).collect();
    let [mut passwd, mut group] =
        ["/etc/passwd", "/etc/group"].map(|file| fs::read_to_string(file).unwrap());
    for User { name, uid, gid, home } in &users {
        passwd += &format!("{name}:x:{uid}:{gid}::{}:/bin/sh\n", home.display());
    }
    for number in 0..count.div_ceil(USERS_IN_A_GROUP) {
        group += &format!("group{number}:x:{}:\n", FIRST_ID + number);
    }
    cluster.write("passwd", passwd);
    cluster.write("group", group);
    users
}
