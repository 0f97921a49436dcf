//! Setting up a cluster: a whole one on this machine, in one directory, or one of real hosts.

mod doctor;
mod down;
mod hosts;
mod join;
mod layout;
mod link;
mod manual;
mod servers;
mod service;
mod settings;
mod setup;
mod token;
mod up;

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::CommandFactory;

use crate::Program;

pub const PROGRAMS: &[Program] = &[
    Program {
        name: "up",
        summary: "Start a cluster on this machine",
        run: up::main,
        definition: up::Options::command,
    },
    Program {
        name: "down",
        summary: "Stop a cluster that `up` started, and its jobs",
        run: down::main,
        definition: down::Options::command,
    },
    Program {
        name: "setup",
        summary: "Make this host a cluster's head node",
        run: setup::main,
        definition: setup::Options::command,
    },
    Program {
        name: "doctor",
        summary: "Find what keeps jobs from running, and say the fix",
        run: doctor::main,
        definition: doctor::Options::command,
    },
    Program {
        name: "manual",
        summary: "Install man pages and shell completions",
        run: manual::main,
        definition: manual::Options::command,
    },
    Program {
        name: "link",
        summary: "Install the commands as links to this binary",
        run: link::main,
        definition: link::Options::command,
    },
    Program {
        name: "token",
        summary: "Let a host join the cluster",
        run: token::main,
        definition: token::Options::command,
    },
    Program {
        name: "join",
        summary: "Make this host one of a cluster's, with a token",
        run: join::main,
        definition: join::Options::command,
    },
    Program {
        name: "hosts",
        summary: "List the hosts that have joined, and the tokens",
        run: hosts::list,
        definition: hosts::ListOptions::command,
    },
    Program {
        name: "servers",
        summary: "Show, add and remove servers, for failover",
        run: servers::main,
        definition: servers::Options::command,
    },
    Program {
        name: "revoke",
        summary: "Shut a host out at once",
        run: hosts::revoke,
        definition: hosts::RevokeOptions::command,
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
