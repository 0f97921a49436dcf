//! The one binary. It is whichever program it is called as, or whichever its first argument names.

mod cluster;
mod commands;
mod daemons;
mod maui;
mod node;
mod policy;
mod store;
mod tasks;
mod terminal;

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

/// The programs that are installed as links to the binary.
pub fn linked_programs() -> impl Iterator<Item = &'static Program> {
    commands::PROGRAMS
        .iter()
        .chain(maui::PROGRAMS)
        .chain(tasks::PROGRAMS)
        .chain(node::PROGRAMS)
        .chain(daemons::PROGRAMS)
}

/// The programs that are only subcommands of `torsion`.
pub fn own_programs() -> impl Iterator<Item = &'static Program> {
    cluster::PROGRAMS.iter().chain(policy::PROGRAMS).chain(store::PROGRAMS)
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
        _ => {}
    }
    let subcommands = || own_programs().chain(linked_programs());
    let first = arguments.get(1);
    if let Some(program) = subcommands().find(|p| first.is_some_and(|name| name == p.name)) {
        arguments.remove(0);
        return (program.run)(arguments);
    }
    // No program was named, so all that is left for clap is help, the version and mistakes.
    let mut torsion = clap::Command::new("torsion")
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .version(torsion_proto::VERSION)
        .subcommands(subcommands().map(|p| clap::Command::new(p.name).about(p.summary)))
        .disable_help_subcommand(true)
        .arg_required_else_help(true);
    torsion.clone().get_matches_from(arguments);
    torsion.error(clap::error::ErrorKind::MissingSubcommand, "name a command first").exit()
}
