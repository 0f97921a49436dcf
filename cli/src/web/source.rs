//! All that the dashboard asks of the server. No answer grows with the queue.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use serde::de::DeserializeOwned;
use torsion_client::{Client, Error};
use torsion_proto::{
    Code, Timestamp,
    resources::Span,
    wire::batch::{
        Cursor, Inquiry, ListJobs, Object, Status, events::Event, inquiry::Subject, reply,
    },
};
use torsion_server::{
    answers::{JobCheck, Usage},
    overview::{Census, NodeCell, Timeline},
};

use super::memo::Memo;

const ROWS_PER_PAGE: u32 = 100;
pub const MOST_ON_A_NODE: usize = 512;
/// Enough to try each of a host's servers. Pages ask again by themselves.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Source {
    pub census: Memo<(), Census>,
    pub nodes: Memo<(), Vec<NodeCell>>,
    pub node: Memo<String, (Status, Rows)>,
    pub timeline: Memo<(), Timeline>,
    /// With a row for each job that it names.
    pub timeline_with_jobs: Memo<(), (Timeline, Rows)>,
    pub jobs: Memo<Search, Rows>,
    pub job: Memo<String, (Status, Vec<Event>)>,
    /// By a job's id and its `mtime`, so that a change to the job is not answered from memory.
    pub forecast: Memo<(String, String), JobCheck>,
    pub usage: Memo<(), Usage>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Search {
    /// A queue, or an array for its members; empty for all jobs.
    pub within: String,
    pub members: bool,
    pub words: String,
    pub user: String,
    /// Their letters.
    pub states: &'static str,
    pub from: (u64, u32),
}

#[derive(Default)]
pub struct Rows {
    pub rows: Vec<Row>,
    /// Where the next page begins, if there is one.
    pub rest: Option<(u64, u32)>,
}

pub struct Row {
    /// Without the server's name.
    pub id: String,
    pub name: String,
    pub user: String,
    pub queue: String,
    pub state: String,
    pub cores: String,
    pub limit: Option<u64>,
    pub used: Option<u64>,
    pub queued: Option<Timestamp>,
    pub exit_status: Option<i32>,
    pub comment: String,
}

impl Source {
    pub fn new(client: &Client) -> Self {
        // What may take long has a lane apart, where it holds up nothing else.
        let [pulse, look_ups, searches, surveys, forecasts] =
            [(); 5].map(|()| Arc::new(client.another().with_patience(PATIENCE).into()));
        Self {
            census: Memo::new(&pulse, |client, ()| inquire(client, Subject::Census, "")),
            nodes: Memo::new(&pulse, |client, ()| inquire(client, Subject::NodeMap, "")),
            node: Memo::new(&look_ups, |client, name| node(client, name)),
            timeline: Memo::new(&surveys, |client, ()| inquire(client, Subject::Timeline, "")),
            timeline_with_jobs: Memo::new(&surveys, |client, ()| timeline_with_jobs(client)),
            jobs: Memo::new(&searches, search),
            job: Memo::new(&look_ups, |client, id| job(client, id)),
            forecast: Memo::extra(&forecasts, |client, (id, _)| inquire(client, Subject::Job, id)),
            usage: Memo::new(&surveys, |client, ()| inquire(client, Subject::Usage, "")),
        }
    }
}

impl Row {
    const COLUMNS: [&str; 10] = [
        "Job_Name",
        "euser",
        "queue",
        "job_state",
        "Resource_List.procct",
        "Resource_List.walltime",
        "resources_used.walltime",
        "qtime",
        "exit_status",
        "comment",
    ];

    fn of(cells: [&str; 11]) -> Self {
        let [id, name, user, queue, state, cores, limit, used, queued, exit_status, comment] =
            cells;
        Self {
            id: short_id(id).into(),
            name: name.into(),
            user: user.into(),
            queue: queue.into(),
            state: state.into(),
            cores: cores.into(),
            limit: seconds(limit),
            used: seconds(used),
            queued: queued.parse().ok(),
            exit_status: exit_status.parse().ok(),
            comment: comment.into(),
        }
    }
}

pub fn short_id(id: &str) -> &str {
    id.split_once('.').map_or(id, |(own, _)| own)
}

pub fn seconds(span: &str) -> Option<u64> {
    span.parse().ok().map(|Span(seconds)| seconds)
}

fn inquire<T: DeserializeOwned>(
    client: &mut Client,
    subject: Subject,
    name: &str,
) -> Result<T, Error> {
    let inquiry = Inquiry { subject: subject.into(), name: name.into(), ..Inquiry::default() };
    serde_json::from_slice(&client.inquire(inquiry)?).map_err(|error| {
        let why = format!("cannot read the server's answer: {error}");
        Error::Refused(Code::Protocol.because(why))
    })
}

fn search(client: &mut Client, search: &Search) -> Result<Rows, Error> {
    let some = |text: &String| Vec::from_iter((!text.is_empty()).then(|| text.clone()));
    let listing = ListJobs {
        selectors: some(&search.within),
        members: search.members,
        users: some(&search.user),
        states: search.states.into(),
        search: search.words.clone(),
        resume: Some(Cursor { selector: 0, number: search.from.0, index: search.from.1 }),
        limit: ROWS_PER_PAGE,
        ..ListJobs::default()
    };
    match list(client, listing)? {
        (_, Some(refusal)) => Err(refusal),
        (rows, None) => Ok(rows),
    }
}

/// Leaves out those that the user may not list.
fn rows_of(client: &mut Client, ids: impl Iterator<Item = String>) -> Result<Rows, Error> {
    match ids.unique().collect_vec() {
        selectors if selectors.is_empty() => Ok(Rows::default()),
        selectors => Ok(list(client, ListJobs { selectors, ..ListJobs::default() })?.0),
    }
}

/// Also returns the refusal of a selector.
fn list(client: &mut Client, listing: ListJobs) -> Result<(Rows, Option<Error>), Error> {
    let (mut rows, mut refusal) = (Vec::new(), None);
    let listing = ListJobs { columns: Row::COLUMNS.map(String::from).into(), ..listing };
    let rest = client.try_list_jobs(listing, |part| {
        match part {
            reply::Kind::Table(table) => {
                let mut cells = table.cells();
                rows.extend(std::iter::from_fn(|| cells.next_array().map(Row::of)));
            }
            reply::Kind::Refusal(why) => refusal = Some(Error::Refused(why)),
            _ => {}
        }
        Ok::<_, Error>(())
    })?;
    Ok((Rows { rows, rest: rest.map(|cursor| (cursor.number, cursor.index)) }, refusal))
}

fn timeline_with_jobs(client: &mut Client) -> Result<(Timeline, Rows), Error> {
    let timeline: Timeline = inquire(client, Subject::Timeline, "")?;
    let bars = timeline.planned.bars.iter().chain(&timeline.running.bars);
    let ids = bars.map(|bar| &bar.name).chain(&timeline.next_in_line);
    let rows = rows_of(client, ids.cloned())?;
    Ok((timeline, rows))
}

fn node(client: &mut Client, name: &str) -> Result<(Status, Rows), Error> {
    let status = client.describe(Object::Node, name)?.pop().unwrap_or_default();
    // Such as `0-3,6/7.head,4/8.head`.
    let shares = status.get("jobs").unwrap_or_default().split(',');
    let ids = shares.filter_map(|share| Some(share.split_once('/')?.1.to_owned()));
    let rows = rows_of(client, ids.take(MOST_ON_A_NODE))?;
    Ok((status, rows))
}

fn job(client: &mut Client, id: &str) -> Result<(Status, Vec<Event>), Error> {
    let mut found = Err(Code::UnknownJob.into());
    let listing =
        ListJobs { selectors: vec![id.into()], variables_apart: true, ..ListJobs::default() };
    client.list_jobs(listing, |part| match part {
        reply::Kind::Statuses(mut all) => found = Ok(all.statuses.pop().unwrap_or_default()),
        reply::Kind::Refusal(why) => found = Err(why),
        _ => {}
    })?;
    let status = found.map_err(Error::Refused)?;
    let mut events = client.trace(id)?.events;
    // The accounting log's lines say the same again.
    events.retain(|event| event.source == "S");
    Ok((status, events))
}
