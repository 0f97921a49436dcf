//! The calls that look.

use std::collections::HashSet;

use torsion_client::Client;
use torsion_proto::{
    Code,
    attributes::{Attribute, JobAttribute as Job, Kind},
    wire::batch::{
        Condition, Field, ListJobs, Object, Setting, Status, Table, condition::Comparison, reply,
    },
};

use super::{Entry, Failure, operator};

const USED: [&str; 5] = ["cput", "energy_used", "mem", "vmem", "walltime"];

pub fn objects(
    client: &mut Client,
    object: Object,
    name: &str,
    wanted: &[Entry],
) -> Result<Vec<Status>, Failure> {
    let name = client.resolve(object, name)?;
    let mut statuses = client.describe(object, name)?;
    keep_only(wanted, &mut statuses);
    Ok(statuses)
}

/// `selector` is a job's id, a queue, or empty for all.
pub fn jobs(
    client: &mut Client,
    selector: &str,
    wanted: &[Entry],
    extension: &str,
) -> Result<Vec<Status>, Failure> {
    let selector = client.resolve(Object::Queue, selector.trim())?;
    let selectors = Vec::from_iter((!selector.is_empty()).then(|| selector.to_owned()));
    let columns = columns(wanted).unwrap_or_default();
    let mut statuses = list(client, ListJobs { selectors, columns, ..listing(extension) })?;
    keep_only(wanted, &mut statuses);
    Ok(statuses)
}

pub fn selected(
    client: &mut Client,
    criteria: &[Entry],
    extension: &str,
) -> Result<Vec<Status>, Failure> {
    let selection = selection(client, criteria, extension)?;
    list(client, selection)
}

pub fn selected_ids(
    client: &mut Client,
    criteria: &[Entry],
    extension: &str,
) -> Result<Vec<String>, Failure> {
    let columns = vec![Job::State.name().into()];
    let selection = ListJobs { columns, ..selection(client, criteria, extension)? };
    Ok(list(client, selection)?.into_iter().map(|status| status.name).collect())
}

/// The server that has the job.
pub fn locate(client: &mut Client, job: &str) -> Result<String, Failure> {
    if job.is_empty() {
        return Err(Failure::Missing("the job's id"));
    }
    let columns = vec![Job::State.name().into()];
    list(client, ListJobs { selectors: vec![job.into()], columns, ..ListJobs::default() })?;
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

/// A table costs the server far less than whole jobs do, and callers poll. But it cannot hold
/// an attribute whose parts are not known beforehand.
fn columns(wanted: &[Entry]) -> Option<Vec<String>> {
    const MOST: usize = 64;
    let mut columns = Vec::new();
    for entry in wanted {
        let Some(attribute) = Job::named(&entry.name) else { continue };
        match (attribute, entry.resource.as_str()) {
            (Job::Variables, _) => return None,
            (Job::ResourcesUsed, "") => columns.extend(USED.map(|r| format!("{attribute}.{r}"))),
            (_, "") if attribute.definition().kind == Kind::Resources => return None,
            (_, "") => columns.push(attribute.to_string()),
            (_, resource) => columns.push(format!("{attribute}.{resource}")),
        }
    }
    let mut seen = HashSet::new();
    columns.retain(|column| seen.insert(column.clone()));
    (columns.len() <= MOST).then_some(columns)
}

fn list(client: &mut Client, listing: ListJobs) -> Result<Vec<Status>, Failure> {
    let columns: Vec<_> = listing.columns.iter().map(|column| Setting::new(column, "")).collect();
    let (mut statuses, mut refusal) = (Vec::new(), None);
    client.list_jobs(listing, |page| match page {
        reply::Kind::Statuses(page) => statuses.extend(page.statuses),
        reply::Kind::Table(table) => add_rows(&table, &columns, &mut statuses),
        reply::Kind::Refusal(why) => refusal = Some(why),
        _ => {}
    })?;
    refusal.map_or(Ok(statuses), |refusal| Err(refusal.into()))
}

fn add_rows(table: &Table, columns: &[Setting], statuses: &mut Vec<Status>) {
    let mut cells = table.cells();
    while let Some(id) = cells.next() {
        let filled = columns.iter().zip(&mut cells).filter(|(_, cell)| !cell.is_empty());
        let field = |(column, cell): (&Setting, &str)| Field {
            name: column.name.clone(),
            resource: column.resource.clone(),
            value: cell.into(),
        };
        let fields = filled.map(field).collect();
        statuses.push(Status { name: id.into(), fields, ..Status::default() });
    }
}

fn keep_only(wanted: &[Entry], statuses: &mut [Status]) {
    let is_wanted = |field: &Field| {
        wanted.iter().any(|entry| {
            entry.name.eq_ignore_ascii_case(&field.name)
                && (entry.resource.is_empty() || entry.resource == field.resource)
        })
    };
    if !wanted.is_empty() {
        statuses.iter_mut().for_each(|status| status.fields.retain(is_wanted));
    }
}
