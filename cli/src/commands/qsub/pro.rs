//! The flags to which PBS Pro gives another meaning than Torque.

use itertools::Itertools;
use torsion_proto::{
    attributes::{Attribute, JobAttribute as Job},
    limits,
    wire::batch::Setting,
};

use super::{
    flags::Effect,
    options::{Given, Options},
    surroundings::Surroundings,
};
use crate::commands::shared::console::Outcome;

/// `-k`
pub fn kept_streams(given: &Given) -> Outcome<&str> {
    let letters = given.text()?;
    // PBS Pro's d asks for output to be written straight to its destination, as it is anyway.
    if letters.contains('d') && letters.chars().all(|letter| "doe".contains(letter)) {
        return Ok("n");
    }
    given.check_as(Job::KeepFiles, letters).map(|()| letters)
}

/// `-J`, in the notation of `-t`.
pub fn array(given: &Given, options: &Options) -> Outcome<String> {
    let text = given.text()?.trim();
    let number = text.split_once('.').map_or(text, |(number, _server)| number);
    if number.parse::<u64>().is_ok() {
        return Err(given.illegal(match options.last(Effect::ProxyOrProject) {
            Some(_) => "the server numbers jobs itself; a manager can raise next_job_number",
            None => "an array is a range, such as 1-10",
        }));
    }
    let (indices, limit) = text.split_at(text.find('%').unwrap_or(text.len()));
    let Some((range, step)) = indices.split_once(':') else { return Ok(text.into()) };
    let stepped = || {
        let (first, last) = range.split_once('-')?;
        let range = first.parse::<u32>().ok()?..=last.parse().ok()?;
        Some((range, step.parse().ok().filter(|&step: &usize| step > 0)?))
    };
    match stepped().filter(|(range, _)| !range.is_empty()) {
        Some((_, 1)) => Ok(format!("{range}{limit}")),
        Some((range, step)) => {
            let listed = range.step_by(step).take(limits::VALUE_BYTES).join(",") + limit;
            match listed.len() <= limits::VALUE_BYTES {
                true => Ok(listed),
                false => Err(given.illegal(format_args!(
                    "its indices take over {} bytes to list; drop the step, and multiply in the script",
                    limits::VALUE_BYTES
                ))),
            }
        }
        None => Err(given.illegal("write FIRST-LAST:STEP, such as 1-9:2")),
    }
}

/// `-P`
pub fn proxy_or_project(
    given: &Given,
    has_account: bool,
    around: &Surroundings,
) -> Outcome<Vec<Setting>> {
    let text = given.text()?;
    let user = text.split_once(':').map_or(text, |(user, _group)| user);
    if (around.is_user)(user) {
        return Ok(vec![Setting::new(Job::ProxyUser.name(), text)]);
    }
    // On the command line it may be a manager's slip, and the job must not run as that manager.
    if given.place.is_none() {
        return Err(given.illegal(format_args!("there is no user {user}; a project goes in -A")));
    }
    Ok(Vec::from_iter((!has_account).then(|| Setting::new(Job::Account.name(), text))))
}
