//! What the end-to-end tests and the benchmarks share: the real binary, users and clusters.

mod cluster;
mod guest;
pub mod large;
mod network;
mod page;
mod servers;
mod site;
mod users;

use std::{
    env,
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

pub use cluster::{Cluster, Outcome};
pub use guest::Guest;
pub use network::Network;
pub use page::{Block, Page, Step};
pub use servers::{leader_of, with_role};
pub use site::Site;
pub use users::{User, is_root};

/// The binary, built now from this checkout with the profile of the running test or benchmark.
/// `TORSION_UNDER_TEST` names another, to compare releases. The C library lies beside it.
pub fn torsion() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(named) = env::var_os("TORSION_UNDER_TEST") {
            return named.into();
        }
        let profile = env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["build", "--quiet", "--package", "torsion", "--package", "torsion-libtorque"])
            .current_dir(env!("CARGO_MANIFEST_DIR"));
        // Build scripts watch some of what cargo sets for a test, and would all be run again.
        for (name, _) in env::vars().filter(|(name, _)| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            cargo.env_remove(name);
        }
        let name = profile.file_name().filter(|&name| name != "debug").unwrap_or("dev".as_ref());
        let status = cargo.arg("--profile").arg(name).status().unwrap();
        assert!(status.success(), "cannot build torsion");
        profile.join("torsion")
    });
    &BINARY
}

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
