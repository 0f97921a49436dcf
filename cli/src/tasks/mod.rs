//! The commands that start tasks from inside a job, and `pbs-config` for programs that do.

mod crew;
pub mod farm;
pub mod library;
mod pbsdsh;
pub mod signals;
pub mod tmrsh;

use std::{env, os::unix::ffi::OsStringExt};

use torsion_client::task;
use torsion_proto::wire::batch::Variable;

use crate::{
    Program,
    commands::shared::{
        arguments::definition,
        console::{Stop, run},
    },
};

pub const PROGRAMS: &[Program] = &[
    Program {
        name: "pbsdsh",
        summary: "Run a program on a job's nodes, or farm out a list of commands",
        // The brackets are in all of Torque's messages.
        run: |a| run("pbsdsh()", |c| pbsdsh::main(a, c)),
        definition: definition::<pbsdsh::Options>,
    },
    Program {
        name: "pbs_tmrsh",
        summary: "Run a command on one of a job's nodes, like rsh",
        run: |a| run("pbs_tmrsh", |c| tmrsh::main(a, c)),
        definition: tmrsh::definition,
    },
    Program {
        name: "pbs-config",
        summary: "Show how to build against the C library",
        run: |a| run("pbs-config", |c| library::pbs_config(a, c)),
        definition: definition::<library::Options>,
    },
];

impl From<task::Error> for Stop {
    fn from(error: task::Error) -> Self {
        Self::local(error)
    }
}

fn own_environment() -> Vec<Variable> {
    env::vars_os().map(|(name, value)| Variable::new(name.into_vec(), value.into_vec())).collect()
}
