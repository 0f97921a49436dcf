//! qsub: reads a script and its options, and submits them in one request.

mod directives;
mod filter;
pub mod lists;
mod options;
mod paths;
pub mod script;
mod start_time;
mod submission;
mod variables;

use std::{env, ffi::OsString, io::Write, path::Path};

use torsion_proto::wire::batch::{Object, change};

use self::{
    options::{Effect, Grammar},
    submission::Surroundings,
};
use super::shared::{
    console::{Console, Outcome, Stop},
    server,
};
use torsion_client::{self as client, Client};

pub fn main(words: Vec<OsString>, console: &mut Console) -> Outcome {
    let arguments = words.get(1..).unwrap_or_default();
    let mut grammar = Grammar::new();
    let (command_line, path) = grammar.parse(arguments)?;
    let path = path.as_deref().filter(|path| *path != "-").map(Path::new);

    let client = Client::from_environment();
    let mut script = script::read(path)?;
    if let Some(filter) = filter::find(client.home())? {
        script = script::clean(filter::run(&filter, arguments, &script)?)?;
    }

    let prefix = command_line.last(Effect::Prefix).map(|given| given.value.clone());
    let prefix = prefix.or_else(|| env::var_os("PBS_DPREFIX")).unwrap_or_else(|| "#PBS".into());
    let file = path.map_or("standard input".into(), Path::to_string_lossy);
    let mut options = directives::parse(&mut grammar, &script, &prefix, &file)?;
    options.0.extend(command_line.0);

    let surroundings = Surroundings {
        directory: paths::current_directory()?,
        environment: env::vars_os().collect(),
        is_directory: Path::is_dir,
        now: jiff::Zoned::now,
    };
    let mut submit = submission::build(&options, path, arguments, &surroundings)?;
    submit.script = script.into();

    let mut client = match options.last(Effect::Patience) {
        Some(given) => client.with_patience(given.seconds()?),
        None => client,
    };
    let submitted = server::resolve(&mut client, Object::Queue, &submit.queue).map(String::from);
    let submitted = submitted.and_then(|queue| {
        submit.queue = queue;
        client.change(change::Kind::Submit(submit))
    });
    let done = submitted.map_err(|error| match error {
        client::Error::Refused(refusal) => {
            let place = submission::place_of(&refusal.subject, &options, &surroundings);
            let pointer = place.map(|place| format!("\n{place}: {} is set here", refusal.subject));
            let message = format!("submit error ({refusal}){}", pointer.unwrap_or_default());
            Stop::failure(refusal.exit_status(), message)
        }
        error => error.into(),
    })?;
    done.notices.iter().for_each(|notice| console.notice(notice));
    if options.last(Effect::Silent).is_none() {
        writeln!(console.out, "{}", done.job_id)?;
    }
    Ok(())
}
