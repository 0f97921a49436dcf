//! Where things are in each daemon's home, which is laid out like Torque's.

use std::path::{Path, PathBuf};

macro_rules! home {
    ($home:ident { $($(#[$doc:meta])* $place:ident = $path:literal,)* }) => {
        #[derive(Debug, Clone)]
        pub struct $home(PathBuf);

        impl $home {
            pub const DEFAULT: &str = "/var/spool/torque";

            pub fn new(root: impl Into<PathBuf>) -> Self {
                Self(root.into())
            }

            pub fn root(&self) -> &Path {
                &self.0
            }

            $($(#[$doc])* pub fn $place(&self) -> PathBuf {
                self.0.join($path)
            })*
        }
    };
}

home!(ServerHome {
    /// Where commands connect.
    socket = "server.sock",
    /// Settings for qsub.
    torque_cfg = "torque.cfg",
    /// The scheduling policy.
    maui_cfg = "maui.cfg",
    /// Written by a server that runs in the background.
    log = "server_logs/server.log",
    private = "server_priv",
    lock = "server_priv/server.lock",
    /// The `ADDRESS:PORT` that MOMs dial.
    address = "server_priv/address",
    nodes = "server_priv/nodes",
    accounting = "server_priv/accounting",
    store = "server_priv/store",
    /// How far the store has come, kept apart so that a shortened store is noticed.
    commit_mark = "server_priv/store.commit",
    tls = "server_priv/tls",
    /// Space that is put by for opening the store on a full disk.
    reserve = "server_priv/reserve",
    /// Only one of several servers has this.
    replica = "server_priv/replica",
    /// The homes of this cluster's other servers on the same host, for commands to try too.
    other_homes = "other_homes",
});

home!(MomHome {
    /// The servers to dial, unless the configuration names them.
    server_name = "server_name",
    /// Where jobs ask for tasks.
    socket = "mom.sock",
    /// Variables that every job starts with.
    environment = "pbs_environment",
    /// Written by a MOM that runs in the background.
    log = "mom_logs/mom.log",
    /// Node files and GPU files.
    aux = "aux",
    /// Output on its way to another host.
    spool = "spool",
    /// Output that could not be delivered.
    undelivered = "undelivered",
    private = "mom_priv",
    lock = "mom_priv/mom.lock",
    config = "mom_priv/config",
    /// The `ADDRESS:PORT` that other MOMs dial.
    address = "mom_priv/address",
    /// The servers' addresses, as they last gave them, if there are several.
    servers = "mom_priv/servers",
    /// Job scripts.
    jobs = "mom_priv/jobs",
    /// Each shepherd's socket and record.
    shepherds = "mom_priv/shepherds",
    tls = "mom_priv/tls",
});
