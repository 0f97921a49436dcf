//! `torsion manual`: man pages and completions, from the definitions that parse the commands.

use std::{
    ffi::OsString,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::{Command, Parser};
use clap_complete::{Generator, Shell};
use clap_mangen::{
    Man,
    roff::{Roff, bold, roman},
};
use torsion_proto::VERSION;

use crate::{Program, daemons::conclude};

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Zsh, "zsh/site-functions"),
    (Shell::Fish, "fish/vendor_completions.d"),
];

/// Writes a man page for each command, and completions for bash, zsh and fish. The packages have
/// them already.
#[derive(Parser)]
#[command(name = "torsion manual", bin_name = "torsion manual")]
pub struct Options {
    /// Such as /usr/local/share
    directory: PathBuf,
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let Options { directory } = Options::parse_from(arguments);
    conclude("torsion manual", || {
        let linked = crate::linked_programs().map(|program| define(program).bin_name(program.name));
        linked.chain([torsion()]).try_for_each(|mut command| {
            command.build();
            write_completions(&command, &directory)?;
            write_pages(&command, &directory.join("man/man1"))
        })
    })
}

/// With its summary for the lines that `apropos` and completions show.
fn define(program: &Program) -> Command {
    let command = (program.definition)().name(program.name).disable_help_subcommand(true);
    let description = command.get_long_about().or(command.get_about()).cloned();
    command.about(program.summary).long_about(description.unwrap_or(program.summary.into()))
}

fn torsion() -> Command {
    let linked = crate::linked_programs().map(|it| format!("  {:<12} {}\n", it.name, it.summary));
    let linked: String = linked.collect();
    Command::new("torsion")
        .bin_name("torsion")
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .version(VERSION)
        .subcommands(crate::own_programs().map(define))
        .subcommand_required(true)
        .disable_help_subcommand(true)
        .after_help(format!(
            "These are links to torsion, and each has a page of its own:\n\n{linked}"
        ))
}

fn write_completions(command: &Command, share: &Path) -> Result<()> {
    COMPLETIONS.iter().try_for_each(|(shell, directory)| {
        let name = shell.file_name(command.get_name());
        // bash-completion looks for the command's bare name.
        let path = share.join(directory).join(name.trim_end_matches(".bash"));
        write(&path, |text| shell.try_generate(command, text))
    })
}

fn write_pages(command: &Command, directory: &Path) -> Result<()> {
    // The generator's own synopsis leaves out the names of values.
    let usage = command.clone().render_usage().to_string().replacen("Usage: ", "", 1);
    let man = Man::new(command.clone().override_usage(usage));
    // An empty date would be left out, and the fields after it would move up.
    let man = man.date(" ").source(format!("Torsion {VERSION}"));
    let man = man.manual("Torsion Manual");
    write(&directory.join(man.get_filename()), |page| render(&man, command, page))?;
    let mut shown = command.get_subcommands().filter(|sub| !sub.is_hide_set());
    shown.try_for_each(|sub| write_pages(sub, directory))
}

fn render(man: &Man, command: &Command, page: &mut dyn Write) -> io::Result<()> {
    man.render_title(page)?;
    man.render_name_section(page)?;
    man.render_synopsis_section(page)?;
    man.render_description_section(page)?;
    man.render_options_section(page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(page)?;
    }
    let mut rest = Roff::new();
    if let Some(notes) = command.get_after_long_help().or(command.get_after_help()) {
        // They are laid out in columns, which filling would undo.
        rest.control("SH", ["NOTES"]).control("nf", []);
        notes.to_string().lines().for_each(|line| _ = rest.text([roman(line)]));
        rest.control("fi", []);
    }
    rest.control("SH", ["SEE ALSO"]);
    rest.text([bold("torsion"), roman("(1), and the manual in /usr/share/doc/torsion")]);
    rest.to_writer(page)
}

fn write(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let written = || {
        let mut text = Vec::new();
        fill(&mut text)?;
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, text)
    };
    written().with_context(|| format!("cannot write {}", path.display()))
}
