//! Torque's client commands.

mod control;
mod pbsnodes;
mod qmgr;
mod qstat;
mod qsub;
pub mod shared;

use self::shared::console::{run, run_parsed};
use crate::Program;

pub const PROGRAMS: &[Program] = &[
    Program { name: "qsub", summary: "Submit a job", run: |a| run("qsub", |c| qsub::main(a, c)) },
    Program {
        name: "qstat",
        summary: "Show jobs, queues or the server",
        run: |a| run_parsed("qstat", a, qstat::main),
    },
    Program { name: "qdel", summary: "Delete jobs", run: |a| run_parsed("qdel", a, control::qdel) },
    Program {
        name: "qhold",
        summary: "Keep jobs from starting",
        run: |a| run_parsed("qhold", a, control::qhold),
    },
    Program {
        name: "qrls",
        summary: "Release held jobs",
        run: |a| run_parsed("qrls", a, control::qrls),
    },
    Program {
        name: "qrun",
        summary: "Start jobs now",
        run: |a| run_parsed("qrun", a, control::qrun),
    },
    Program {
        name: "pbsnodes",
        summary: "Show nodes, or take them out of service",
        run: |a| run_parsed("pbsnodes", a, pbsnodes::main),
    },
    Program {
        name: "qmgr",
        summary: "Configure the server, queues and nodes",
        run: |a| run_parsed("qmgr", a, qmgr::main),
    },
];
