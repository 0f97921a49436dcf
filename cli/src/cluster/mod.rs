//! `torsion up` and `torsion down`: a whole cluster on this machine, in one directory.

mod down;
mod layout;
mod up;

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::Program;

pub const PROGRAMS: &[Program] = &[
    Program { name: "up", summary: "Start a cluster on this machine", run: up::main },
    Program {
        name: "down",
        summary: "Stop a cluster that `up` started, and its jobs",
        run: down::main,
    },
];

/// Other processes give no sign when they are ready or gone, so this looks until `check` holds.
fn wait_until(limit: Duration, mut check: impl FnMut() -> Result<bool>) -> Result<bool> {
    let began = Instant::now();
    while !check()? {
        if began.elapsed() > limit {
            return Ok(false);
        }
        thread::sleep(Duration::from_millis(5));
    }
    Ok(true)
}
