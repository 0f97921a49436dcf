//! qselect: prints the ids of the jobs that meet some conditions.

use std::io::Write;

use clap::Parser;
use torsion_client::Client;
use torsion_proto::{
    attributes::{Attribute, JobAttribute},
    wire::batch::{Condition, ListJobs, Object, Setting, condition::Comparison, reply},
};

use super::{
    qsub::start_time,
    shared::{
        arguments::valid,
        console::{Console, Outcome, Stop},
        json::{Document, Json},
    },
};

const EXAMPLES: &str =
    "OP is one of .eq. .ne. .ge. .gt. .le. .lt.; without it, values must be equal.
A job must meet every condition. An array is listed as its members.

Examples:
  qselect -u $USER -s QH                 your jobs that are queued or held
  qselect -l walltime.gt.24:00:00,mem.ge.64gb
  qselect -N sweep | xargs -r qdel";

/// Print the ids of the jobs that meet some conditions, one on each line.
#[derive(Parser)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// In one of these states: Q queued, H held, W waiting, R running, S suspended, E exiting, C complete
    #[arg(short = 's', value_name = "LETTERS", value_parser = states)]
    states: Option<String>,
    /// Owned by one of these users
    #[arg(short = 'u', value_name = "USER,...", value_delimiter = ',')]
    users: Vec<String>,
    /// In this queue
    #[arg(short = 'q', value_name = "QUEUE[@SERVER]")]
    queue: Option<String>,
    /// With this name
    #[arg(short = 'N')]
    name: Option<String>,
    /// Charged to this account
    #[arg(short = 'A')]
    account: Option<String>,
    /// With exactly these holds, from u, o and s; n is none
    #[arg(short = 'h', value_name = "LETTERS", value_parser = valid(JobAttribute::HoldTypes))]
    holds: Option<String>,
    /// Whose resources compare like this, such as walltime.gt.1:00:00
    #[arg(short = 'l', value_name = "NAME.OP.VALUE,...", value_delimiter = ',', value_parser = resource)]
    resources: Vec<Condition>,
    /// Whose earliest start (qsub -a) compares like this
    #[arg(short = 'a', value_name = "[OP]TIME", value_parser = start)]
    starts: Vec<Condition>,
    /// Whose priority (qsub -p) compares like this
    #[arg(short = 'p', value_name = "[OP]PRIORITY", allow_negative_numbers = true, value_parser = priority)]
    priorities: Vec<Condition>,
    /// Whose checkpoints (qsub -c) compare like this
    #[arg(short = 'c', value_name = "[OP]CHECKPOINT")]
    checkpoint: Option<String>,
    /// That may, or may not, be run again
    #[arg(short = 'r', value_name = "y|n", value_parser = valid(JobAttribute::Rerunnable))]
    rerunnable: Option<String>,
    /// In execution queues, as all jobs are
    #[arg(short = 'e')]
    _executing: bool,
    /// Also look among the finished jobs in history
    #[arg(short = 'H', long)]
    history: bool,
    #[command(flatten)]
    json: Json,
}

pub fn main(options: Options, console: &mut Console) -> Outcome {
    let mut client = Client::from_environment();
    let queue = client.resolve(Object::Queue, options.queue.as_deref().unwrap_or_default())?;
    let equal = [
        (JobAttribute::Name, options.name),
        (JobAttribute::Account, options.account),
        (JobAttribute::HoldTypes, options.holds),
        (JobAttribute::Rerunnable, options.rerunnable),
    ];
    let equal = equal.into_iter().filter_map(|(attribute, value)| {
        Some(condition(attribute.name(), Comparison::Equal, value?))
    });
    let checkpoint = options.checkpoint.as_deref().map(|text| {
        let (comparison, value) = compared(text).map_err(Stop::usage)?;
        Outcome::Ok(condition(JobAttribute::Checkpoint.name(), comparison, value))
    });
    let others = [options.resources, options.starts, options.priorities].into_iter().flatten();
    let listing = ListJobs {
        selectors: (!queue.is_empty()).then(|| queue.into()).into_iter().collect(),
        // Without a column, every attribute would be sent.
        columns: vec![JobAttribute::State.name().into()],
        members: true,
        users: options.users,
        states: options.states.unwrap_or_default(),
        conditions: equal.chain(checkpoint.transpose()?).chain(others).collect(),
        history: options.history,
        ..ListJobs::default()
    };
    let mut list = options.json.is_wanted().then(|| Document::list(Document::JOBS));
    client.try_list_jobs(listing, |page| -> Outcome {
        match page {
            reply::Kind::Table(table) => {
                table.cells().step_by(2).try_for_each(|id| match &mut list {
                    Some(list) => list.push(&mut console.out, &id),
                    None => writeln!(console.out, "{id}"),
                })?
            }
            reply::Kind::Refusal(refusal) => console.fail(refusal.exit_status(), refusal),
            _ => {}
        }
        Ok(())
    })?;
    Ok(list.map_or(Ok(()), |list| list.finish(&mut console.out))?)
}

fn condition(name: &str, comparison: Comparison, value: impl Into<String>) -> Condition {
    Condition { setting: Some(Setting::new(name, value)), comparison: comparison.into() }
}

/// `.gt.5`, or just `5`.
fn compared(text: &str) -> Result<(Comparison, &str), String> {
    let Some(rest) = text.strip_prefix('.') else { return Ok((Comparison::Equal, text)) };
    let (operator, value) = rest.split_once('.').unwrap_or((rest, ""));
    let comparison = match operator.to_ascii_lowercase().as_str() {
        "eq" => Comparison::Equal,
        "ne" => Comparison::Unequal,
        "ge" => Comparison::AtLeast,
        "gt" => Comparison::More,
        "le" => Comparison::AtMost,
        "lt" => Comparison::Less,
        _ => return Err(format!(".{operator}. is not one of .eq. .ne. .ge. .gt. .le. .lt.")),
    };
    match value {
        "" => Err(format!("a value must follow .{operator}.")),
        value => Ok((comparison, value)),
    }
}

fn resource(text: &str) -> Result<Condition, String> {
    let (name, rest) = text.trim().split_at(text.trim().find(['.', '=']).unwrap_or(0));
    if name.is_empty() {
        return Err("write a name, a comparison and a value, as in walltime.gt.1:00:00".into());
    }
    let (comparison, value) = compared(rest.strip_prefix('=').unwrap_or(rest))?;
    Ok(condition(&format!("{}.{name}", JobAttribute::ResourceList), comparison, value))
}

fn start(text: &str) -> Result<Condition, String> {
    let (comparison, time) = compared(text)?;
    let time = start_time::parse(time, &jiff::Zoned::now());
    let time = time.ok_or("write the time as [[[[CC]YY]MM]DD]hhmm[.SS]")?;
    Ok(condition(JobAttribute::ExecutionTime.name(), comparison, time.to_string()))
}

fn priority(text: &str) -> Result<Condition, String> {
    let (comparison, value) = compared(text)?;
    Ok(condition(JobAttribute::Priority.name(), comparison, valid(JobAttribute::Priority)(value)?))
}

fn states(text: &str) -> Result<String, String> {
    let letters = text.replace(',', "").to_ascii_uppercase();
    match !letters.is_empty() && letters.chars().all(|letter| "QHWTRSEC".contains(letter)) {
        true => Ok(letters),
        false => Err("states are letters from QHWTRSEC".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comparisons_are_read_around_values_with_dots() {
        let wanted = |comparison, value| Ok(condition("Resource_List.host", comparison, value));
        assert_eq!(resource("host.NE.n1.lab"), wanted(Comparison::Unequal, "n1.lab"));
        assert_eq!(resource("host=n1.lab"), wanted(Comparison::Equal, "n1.lab"));
        assert_eq!(priority(".lt.-5"), Ok(condition("Priority", Comparison::Less, "-5")));
        for bad in ["host", "host.is.n1", "host.eq.", ".eq.1"] {
            assert!(resource(bad).is_err(), "{bad}");
        }
    }
}
