//! The scheduler through its public interface, on a simulated clock.

#![cfg(test)]

mod access;
mod backfill;
mod balanced;
mod basics;
mod config;
mod limits;
mod long_queues;
mod nodes;
mod preemption;
mod preemption_properties;
mod priority;
mod properties;
mod replay;
mod reservations;
mod scenario;

use std::path::{Path, PathBuf};

/// Sites' files and traces are not ours to ship. They are looked for beside the repository.
fn shared(name: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared").join(name);
    if !path.exists() {
        assert!(std::env::var_os("CI").is_none(), "../shared/{name} is missing");
        eprintln!("skipped: ../shared/{name} is missing");
    }
    path.exists().then_some(path)
}
