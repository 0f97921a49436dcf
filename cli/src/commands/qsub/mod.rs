//! qsub: reads a script and its options, and submits them in one request.

mod alteration;
mod blame;
mod block;
mod directives;
mod filter;
mod flags;
mod interactive;
pub mod lists;
mod options;
mod paths;
mod pro;
pub mod script;
mod settings;
mod site;
pub mod start_time;
mod submission;
mod surroundings;
mod variables;

use std::{
    env,
    ffi::OsString,
    io::{self, IsTerminal, Write},
    path::Path,
    thread,
    time::Duration,
};

use torsion_client::{self as client, Client};
use torsion_proto::{
    attributes::JobAttribute,
    wire::batch::{Object, change},
};

pub use self::alteration::{Alteration, definition as qalter_definition};
use self::{
    directives::Source,
    flags::Effect,
    options::{Grammar, Options},
    site::Site,
    surroundings::Surroundings,
};
use super::shared::console::{Console, Outcome, Stop};

/// The steps from text to a request, for the fuzz targets to drive.
pub mod pure {
    pub use super::{
        directives::{Source, parse as directives},
        lists::items,
        options::Grammar,
        script::clean,
        site::Site,
        start_time::parse as start_time,
        submission::build,
        surroundings::Surroundings,
    };
}

pub fn definition() -> clap::Command {
    Grammar::of_qsub().into_definition()
}

pub fn main(words: Vec<OsString>, console: &mut Console) -> Outcome {
    let arguments = words.get(1..).unwrap_or_default();
    let grammar = Grammar::of_qsub();
    let (command_line, operands) = grammar.parse(arguments)?;
    let mut client = Client::from_environment();
    let (site, mut options) = Site::read(client.home())?;
    let around = Surroundings::here(site)?;

    let path = operands.first().filter(|path| *path != "-").map(Path::new);
    let written = read_script(&command_line, &operands, path, console)?;
    let filtered =
        filter::find(&around.site).map(|filter| filter::run(&filter, arguments, &written));
    let filtered = filtered.map(|script| script::clean(script?)).transpose()?;
    let prefix = command_line.last(Effect::Prefix).map(|given| given.value.clone());
    let prefix = prefix.or_else(|| env::var_os("PBS_DPREFIX")).unwrap_or_else(|| "#PBS".into());
    let file = path.map_or("standard input".into(), Path::to_string_lossy);
    let source = Source { file: &file, written: &written, filtered: filtered.as_deref() };
    let mut asked = directives::parse(&grammar, &source, &prefix)?;
    asked.0.extend(command_line.0);

    let is_interactive = interactive::is_asked_for(&asked)?;
    if is_interactive {
        options.0.retain(|given| given.flag.effect != Effect::Sets(JobAttribute::Checkpoint));
    }
    options.0.extend(asked.0);
    let blocks = settings::is_on(&options, settings::BLOCK)?;
    let (mut submit, sources) = submission::build(&options, path, arguments, &around)?;
    submit.script = filtered.unwrap_or(written).into();
    let command = options.last(Effect::Command).filter(|_| is_interactive);
    let command =
        command.map(|_| interactive::command(&operands, &around.directory)).transpose()?;
    match is_interactive {
        true => interactive::prepare(&mut submit, &options, command.as_deref())?,
        false => interactive::refuse_its_flags(&options)?,
    }

    if let Some(patience) = patience(&options)? {
        client = client.with_patience(patience);
    }
    thread::sleep(around.site.pause);
    let submitted = client.resolve(Object::Queue, &submit.queue).map(String::from);
    let submitted = submitted.and_then(|queue| {
        submit.queue = queue;
        client.change(change::Kind::Submit(submit))
    });
    let done = submitted.map_err(|error| match error {
        client::Error::Refused(why) => blame::explain(&why, &sources, options.last(Effect::Queue)),
        error => error.into(),
    })?;
    done.notices.iter().for_each(|notice| console.notice(notice));

    if is_interactive {
        let forwards_x11 = options.last(Effect::Display).is_some();
        let attach = crate::terminal::Attach {
            command,
            forwards_x11,
            xauth: around.site.xauth.unwrap_or_else(|| "xauth".into()),
        };
        return crate::terminal::attach(client, &done.job_id, attach, console);
    }
    if options.last(Effect::Silent).is_none() {
        writeln!(console.out, "{}", done.job_id)?;
    }
    if blocks {
        // A reader that only wanted the id must not end the wait.
        let _ = console.out.flush();
        return block::until_ended(client, &done.job_id, console);
    }
    Ok(())
}

fn read_script(
    command_line: &Options,
    operands: &[OsString],
    path: Option<&Path>,
    console: &mut Console,
) -> Outcome<Vec<u8>> {
    if command_line.last(Effect::Command).is_some() {
        // If the command is a script, it may have directives.
        let file = path.filter(|path| path.is_file());
        return Ok(file.and_then(|_| script::read(file).ok()).unwrap_or_default());
    }
    if let Some(extra) = operands.get(1) {
        return Err(Stop::usage(format_args!(
            "'{}' is a second script; give a script its arguments with -F",
            extra.display()
        )));
    }
    // Standard input is then for the job's shell.
    if path.is_none() && interactive::is_asked_for(command_line)? {
        return Ok(Vec::new());
    }
    if path.is_none() && io::stdin().is_terminal() {
        console.notice("type the job's script, and end it with Ctrl-D");
    }
    script::read(path)
}

fn patience(options: &Options) -> Outcome<Option<Duration>> {
    let given = options.last(Effect::Patience);
    let seconds = || env::var("PBS_CLIENTRETRY").ok()?.parse().ok().map(Duration::from_secs);
    match seconds().filter(|_| given.is_none_or(|given| given.place.is_some())) {
        Some(seconds) => Ok(Some(seconds)),
        None => given.map(|given| given.patience()).transpose(),
    }
}
