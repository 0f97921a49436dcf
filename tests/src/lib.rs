//! What the end-to-end tests and the benchmarks share: the real binary, users and clusters.

mod checkout;
mod cluster;
mod daemons;
mod disk;
mod guest;
pub mod large;
mod load;
mod network;
mod outcome;
mod page;
mod servers;
mod site;
mod users;

use std::{
    env,
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

pub use checkout::{checkout, corpus, forget_own_package, shared, torsion};
pub use cluster::{Cluster, number_of};
pub use daemons::parent_of;
pub use disk::Disk;
pub use guest::Guest;
pub use load::Load;
pub use network::Network;
pub use outcome::Outcome;
pub use page::{Block, Page, Step};
pub use servers::{leader_of, with_role};
pub use site::Site;
pub use users::{User, is_root};

/// Returns the first value that `look` finds. The limit only keeps a failing test from hanging.
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Whether a test must be skipped for want of something. In CI, none may be.
#[track_caller]
pub fn lacks(what: &str, is_there: bool) -> bool {
    if !is_there {
        assert!(env::var_os("CI").is_none(), "this test needs {what}");
        // Past the test runner's capture, so that it is seen.
        let _ = writeln!(
            io::stderr(),
            "skipped {}: it needs {what}",
            thread::current().name().unwrap_or("a test")
        );
    }
    !is_there
}

pub fn is_installed(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|directory| directory.join(program).exists())
}
