//! Torque's client commands.

mod control;
mod pbsnodes;
pub mod qmgr;
mod qselect;
mod qstat;
pub mod qsub;
mod service;
pub mod shared;
mod tracejob;

use self::shared::console::{definition_for, run, run_parsed};
use crate::Program;

macro_rules! parsed {
    ($name:literal, $main:path, $summary:literal) => {
        Program {
            name: $name,
            summary: $summary,
            run: |words| run_parsed($name, words, $main),
            definition: || definition_for($main),
        }
    };
}

pub const PROGRAMS: &[Program] = &[
    Program {
        name: "qsub",
        summary: "Submit a job",
        run: |words| run("qsub", |console| qsub::main(words, console)),
        definition: qsub::definition,
    },
    Program {
        name: "qstat",
        summary: "Show jobs, queues or the server",
        run: |words| run("qstat", |console| qstat::main(words, console)),
        definition: qstat::definition,
    },
    parsed!("qselect", qselect::main, "Find jobs"),
    parsed!("tracejob", tracejob::main, "Show what has happened to jobs"),
    parsed!("qdel", control::qdel, "Delete jobs"),
    Program {
        name: "qalter",
        summary: "Change jobs",
        run: |words| run("qalter", |console| control::qalter(words, console)),
        definition: qsub::qalter_definition,
    },
    parsed!("qhold", control::qhold, "Keep jobs from starting"),
    parsed!("qrls", control::qrls, "Release held jobs"),
    parsed!("qmove", control::qmove, "Move jobs to another queue"),
    parsed!("qorder", control::qorder, "Let two jobs change places"),
    parsed!("qsig", control::qsig, "Signal, suspend or resume jobs"),
    parsed!("qmsg", control::qmsg, "Write a line into jobs' output"),
    parsed!("qchkpt", control::qchkpt, "Checkpoint jobs"),
    parsed!("qrun", control::qrun, "Start jobs now"),
    parsed!("qrerun", control::qrerun, "Queue running jobs again"),
    parsed!("qenable", service::qenable, "Let queues take new jobs"),
    parsed!("qdisable", service::qdisable, "Let queues refuse new jobs"),
    parsed!("qstart", service::qstart, "Let the jobs of queues start"),
    parsed!("qstop", service::qstop, "Keep the jobs of queues from starting"),
    parsed!("qterm", service::qterm, "Stop the server"),
    parsed!("pbsnodes", pbsnodes::main, "Show nodes, or take them out of service"),
    parsed!("qmgr", qmgr::main, "Configure the server, queues and nodes"),
];
