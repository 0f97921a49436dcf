//! qstat: shows jobs, queues and the server.

mod full;
mod job_table;
mod jobs;
mod options;
mod seen;
mod sizes;
mod summaries;

use std::ffi::OsString;

use torsion_client::{self as client, Client};
use torsion_proto::wire::batch::{Object, Status};

use self::options::Options;
use super::shared::{
    arguments,
    console::{Console, Outcome},
    json, server,
};

pub fn definition() -> clap::Command {
    arguments::definition::<Options>()
}

pub fn main(words: Vec<OsString>, console: &mut Console) -> Outcome {
    let options = Options::read(words)?;
    let mut client = Client::from_environment();
    let (object, heading) = match (options.server, options.queues || options.queue_limits) {
        (true, _) => (Object::Server, "Server"),
        (_, true) => (Object::Queue, "Queue"),
        _ => return jobs::list(&options, &mut client, console),
    };
    let found = describe(object, &options.operands, &mut client, console)?;
    let out = &mut console.out;
    if options.json.is_wanted() {
        json::write(out, object, &found)?;
    } else if options.full {
        for status in &found {
            full::write(out, heading, &status.into(), !options.one_line)?;
        }
    } else if found.is_empty() {
        // Like an empty list of jobs, it has no heading.
    } else if options.server {
        summaries::write_servers(out, &found)?;
    } else if options.queues {
        summaries::write_queues(out, &found)?;
    } else {
        summaries::write_queue_limits(out, &client.server_name()?, &found, options.unit())?;
    }
    Ok(())
}

fn describe(
    object: Object,
    names: &[String],
    client: &mut Client,
    console: &mut Console,
) -> Outcome<Vec<Status>> {
    let mut found = Vec::new();
    for name in server::or_all(names) {
        match server::describe(client, object, name) {
            Ok(statuses) => found.extend(statuses),
            Err(client::Error::Refused(refusal)) => {
                console.fail(refusal.exit_status(), format_args!("{refusal} "));
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(found)
}
