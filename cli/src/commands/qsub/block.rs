//! `-W block=true`: waiting for the job's end.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use torsion_client::Client;
use torsion_proto::attributes::{Attribute, JobAttribute as Job};

use crate::commands::shared::console::{Console, Outcome, Stop};

/// For a job that has no status of its own, as in PBS Pro.
const UNFINISHED: u8 = 3;

pub fn until_ended(client: Client, job: &str, console: &mut Console) -> Outcome {
    if io::stderr().is_terminal() {
        console.notice(&format!("waiting for job {job} to end; Ctrl-C leaves it running"));
    }
    // The job outlives any outage of the server, so the wait does too.
    let mut client = client.with_patience(Duration::MAX);
    let ended = loop {
        let status = client.await_state(job, "C")?;
        if status.get(Job::State.name()) == Some("C") {
            break status;
        }
    };
    let why = ended.get(Job::Comment.name());
    let stop = |status, what: &str| {
        let why = why.map(|why| format!(": {why}")).unwrap_or_default();
        Err(Stop::failure(status, format_args!("job {job} {what}{why}")))
    };
    match ended.get(Job::ExitStatus.name()).and_then(|status| status.parse::<i32>().ok()) {
        Some(0) => Ok(()),
        Some(status @ 1..=255) => Err(Stop::failure(status as u8, "")),
        Some(status @ 257..=383) => stop((status - 128) as u8, "was killed"),
        Some(_) => stop(UNFINISHED, "did not finish"),
        None => stop(UNFINISHED, "did not run"),
    }
}
