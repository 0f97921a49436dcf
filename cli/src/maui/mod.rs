//! Maui's commands. The server works each answer out; these ask, and lay it out as Maui does.

mod checkjob;
mod config;
mod credentials;
mod diagnose;
mod jobs;
mod mjobctl;
mod nodes;
mod priorities;
mod reservations;
mod schedctl;
mod server;
pub mod setres;
mod showbf;
mod showq;
mod showstats;
mod style;

use crate::{
    Program,
    commands::shared::console::{definition_for, run_parsed},
};

macro_rules! programs {
    ($($name:literal = $main:path, $summary:literal;)*) => {
        &[$(Program {
            name: $name,
            summary: $summary,
            run: |a| run_parsed($name, a, $main),
            definition: || definition_for($main),
        }),*]
    };
}

pub const PROGRAMS: &[Program] = programs! {
    "showq" = showq::main, "Show running, eligible and blocked jobs";
    "checkjob" = checkjob::checkjob, "Say why a job waits, and when it should start";
    "showstart" = checkjob::showstart, "Say when a job should start";
    "checknode" = nodes::checknode, "Show a node as the scheduler sees it";
    "showbf" = showbf::main, "Show what a job could start on at once";
    "showres" = reservations::showres, "Show reservations";
    "setres" = setres::setres, "Reserve nodes";
    "releaseres" = setres::releaseres, "Release reservations";
    "diagnose" = diagnose::main, "Show priorities, fairshare, limits and more";
    "showstats" = showstats::main, "Show statistics on usage";
    "showconfig" = config::main, "Show the scheduling policy in force";
    "sethold" = jobs::sethold, "Keep jobs from starting";
    "releasehold" = jobs::releasehold, "Release held jobs";
    "setspri" = jobs::setspri, "Give jobs a system priority";
    "setqos" = jobs::setqos, "Change the QOS of jobs";
    "canceljob" = jobs::canceljob, "Cancel jobs";
    "runjob" = jobs::runjob, "Start jobs now";
    "mjobctl" = mjobctl::main, "Cancel, hold, start, suspend, requeue or prioritise jobs";
    "schedctl" = schedctl::main, "Stop or resume scheduling";
};
