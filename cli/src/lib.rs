//! The one binary. It is whichever program it is called as, or whichever its first argument names.

mod cluster;
mod commands;
mod daemons;
mod maui;
mod migrate;
mod node;
mod policy;
mod store;
mod tasks;
mod terminal;
mod web;

use std::{env, ffi::OsString, path::Path, process::ExitCode};

/// The commands' parsers without their I/O, for the fuzz targets to drive.
pub mod pure {
    pub use crate::{
        commands::{
            qmgr::{show, statements, syntax},
            qsub::pure as qsub,
            shared::console::Stop,
        },
        maui::setres::time as reservation_time,
        tasks::{farm::parse as farm_commands, tmrsh::parse as remote_command},
        terminal::x11::parse as display_name,
    };
}

pub struct Program {
    pub name: &'static str,
    pub summary: &'static str,
    /// Takes the arguments, with the program's name first.
    pub run: fn(Vec<OsString>) -> ExitCode,
    /// Its command line, for its man page and for completions.
    pub definition: fn() -> clap::Command,
}

/// The programs that are installed as links to the binary, under their headings in the help.
const LINKED: [(&str, &[Program]); 5] = [
    ("Torque's commands", commands::PROGRAMS),
    ("Maui's commands", maui::PROGRAMS),
    ("For parallel jobs", tasks::PROGRAMS),
    ("For nodes", node::PROGRAMS),
    ("Daemons", daemons::PROGRAMS),
];

pub fn linked_programs() -> impl Iterator<Item = &'static Program> {
    LINKED.into_iter().flat_map(|(_, programs)| programs)
}

/// The programs that are only subcommands of `torsion`.
pub fn own_programs() -> impl Iterator<Item = &'static Program> {
    cluster::PROGRAMS
        .iter()
        .chain(web::PROGRAMS)
        .chain(policy::PROGRAMS)
        .chain(store::PROGRAMS)
        .chain(migrate::PROGRAMS)
}

pub fn main() -> ExitCode {
    let mut arguments: Vec<OsString> = env::args_os().collect();
    let called_as = arguments.first().and_then(|path| Path::new(path).file_name());
    if let Some(program) = linked_programs().find(|p| called_as.is_some_and(|name| name == p.name))
    {
        return (program.run)(arguments);
    }
    // What a node starts for itself.
    match called_as.and_then(|name| name.to_str()) {
        Some(terminal::SERVER) => return terminal::serve(arguments),
        Some(torsion_proto::tunnel::READER) => return node::read_output(arguments),
        Some(torsion_mom::GUARD) => return torsion_mom::run_guard(),
        _ => {}
    }
    let subcommands = || own_programs().chain(linked_programs());
    let first = arguments.get(1);
    if let Some(program) = subcommands().find(|p| first.is_some_and(|name| name == p.name)) {
        arguments.remove(0);
        return (program.run)(arguments);
    }
    // No program was named, so all that is left for clap is help, the version and mistakes.
    let entry = |program: &Program| clap::Command::new(program.name).about(program.summary);
    let mut torsion = clap::Command::new("torsion")
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .version(torsion_proto::VERSION)
        .subcommands(own_programs().map(entry))
        .subcommands(linked_programs().map(|program| entry(program).hide(true)))
        .after_help(LINKED.map(help_section).join("\n\n"))
        .disable_help_subcommand(true)
        .arg_required_else_help(true);
    torsion.clone().get_matches_from(arguments);
    torsion.error(clap::error::ErrorKind::MissingSubcommand, "name a command first").exit()
}

fn help_section((heading, programs): (&str, &[Program])) -> String {
    let rows =
        programs.iter().map(|program| format!("\n  {:<12}{}", program.name, program.summary));
    format!("{heading}:{}", rows.collect::<String>())
}
