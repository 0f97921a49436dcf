//! The calls that look.

use torsion_client::Client;
use torsion_proto::{
    Code,
    attributes::{Attribute, JobAttribute as Job},
    sheet::{Line, Sheet},
    wire::batch::{Condition, ListJobs, Object, Setting, condition::Comparison, reply},
};

use super::{Entry, Failure, operator};

/// Takes each object as it arrives, so that a long list is in memory only once.
pub type Sink<'a> = &'a mut dyn FnMut(Sheet);

pub fn objects(
    client: &mut Client,
    object: Object,
    name: &str,
    wanted: &[Entry],
    sink: Sink,
) -> Result<(), Failure> {
    let name = client.resolve(object, name)?;
    let attributes: Vec<_> = wanted.iter().map(|entry| entry.name.as_str()).collect();
    for status in client.describe_only(object, name, &attributes)? {
        sink(only(wanted, Sheet::from(&status)));
    }
    Ok(())
}

/// `selector` is a job's id, a queue, or empty for all.
pub fn jobs(
    client: &mut Client,
    selector: &str,
    wanted: &[Entry],
    extension: &str,
    sink: Sink,
) -> Result<(), Failure> {
    let selector = client.resolve(Object::Queue, selector.trim())?;
    let selectors = Vec::from_iter((!selector.is_empty()).then(|| selector.to_owned()));
    let attributes = wanted.iter().map(|entry| entry.name.clone()).collect();
    let listing = ListJobs { selectors, attributes, ..listing(extension) };
    list(client, listing, &mut |job| sink(only(wanted, job)))
}

pub fn selected(
    client: &mut Client,
    criteria: &[Entry],
    extension: &str,
    sink: Sink,
) -> Result<(), Failure> {
    let selection = selection(client, criteria, extension)?;
    list(client, selection, sink)
}

pub fn selected_ids(
    client: &mut Client,
    criteria: &[Entry],
    extension: &str,
) -> Result<Vec<String>, Failure> {
    let (attributes, mut ids) = (vec![Job::State.name().into()], Vec::new());
    let selection = ListJobs { attributes, ..selection(client, criteria, extension)? };
    list(client, selection, &mut |job| ids.push(job.name.into())).map(|()| ids)
}

/// The server that has the job.
pub fn locate(client: &mut Client, job: &str) -> Result<String, Failure> {
    if job.is_empty() {
        return Err(Failure::Missing("the job's id"));
    }
    let (selectors, attributes) = (vec![job.into()], vec![Job::State.name().into()]);
    list(client, ListJobs { selectors, attributes, ..ListJobs::default() }, &mut |_| {})?;
    Ok(client.server_name()?)
}

fn listing(extension: &str) -> ListJobs {
    let executing = Condition {
        setting: Some(Setting::new(Job::QueueType.name(), "E")),
        comparison: Comparison::Equal.into(),
    };
    ListJobs {
        members: !extension.contains("summarize_arrays"),
        conditions: Vec::from_iter(extension.contains("exec_queue_only").then_some(executing)),
        ..ListJobs::default()
    }
}

fn selection(
    client: &mut Client,
    criteria: &[Entry],
    extension: &str,
) -> Result<ListJobs, Failure> {
    let mut listing = listing(extension);
    for criterion in criteria {
        let comparison = match criterion.operator {
            operator::SET | operator::EQ => Comparison::Equal,
            operator::NE => Comparison::Unequal,
            operator::GE => Comparison::AtLeast,
            operator::GT => Comparison::More,
            operator::LE => Comparison::AtMost,
            operator::LT => Comparison::Less,
            _ => return Err(Code::InvalidRequest.because("op is not a comparison").into()),
        };
        let mut setting = criterion.setting()?;
        if setting.name == super::changes::DESTINATION {
            let queue = client.resolve(Object::Queue, &setting.value)?;
            if queue.is_empty() {
                continue;
            }
            setting = Setting::new(Job::Queue.name(), queue);
        }
        listing
            .conditions
            .push(Condition { setting: Some(setting), comparison: comparison.into() });
    }
    Ok(listing)
}

fn list(client: &mut Client, listing: ListJobs, sink: Sink) -> Result<(), Failure> {
    client
        .try_list_jobs(ListJobs { as_sheets: true, ..listing }, |page| {
            match page {
                reply::Kind::Sheets(page) => page.sheets().for_each(|mut job| {
                    job.join_variables();
                    sink(job);
                }),
                reply::Kind::Refusal(why) => return Err(why.into()),
                _ => {}
            }
            Ok(())
        })
        .map(drop)
}

/// The server chooses by attribute, but not by resource.
fn only<'a>(wanted: &[Entry], mut sheet: Sheet<'a>) -> Sheet<'a> {
    let is_wanted = |line: &Line| {
        wanted.iter().any(|entry| {
            entry.name.eq_ignore_ascii_case(line.name)
                && (entry.resource.is_empty() || entry.resource == line.resource)
        })
    };
    sheet.lines.retain(|line| wanted.is_empty() || is_wanted(line));
    sheet
}
