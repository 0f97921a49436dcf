//! Listings, which take short turns with everything else and are sent a page at a time.

use std::time::{Duration, Instant};

use tokio::task::yield_now;
use torsion_proto::{
    JobNumber, Refusal, Timestamp,
    attributes::ServerAttribute,
    host,
    wire::batch::{Describe, Done, ListJobs, Statuses, reply},
};

use super::{Answer, Connection, Failure, Service};
use crate::{
    machine::Caller,
    state::State,
    view::{self, Archived, Environments, Listing, Look, Page, Pause, Stretch},
};

/// For how long a listing holds the state machine at a time.
const TURN: Duration = Duration::from_micros(500);
/// What a search has found is sent after this long, even if the page is not full.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

pub async fn answer(connection: &mut Connection, caller: Caller, request: ListJobs) -> Answer {
    let service = connection.service.clone();
    let extra = |state: &State| state.server.list(ServerAttribute::ExtraResources).to_vec();
    let extra = if request.conditions.is_empty() { Vec::new() } else { service.hub.peek(extra) };
    let mut listing = Listing::new(caller, request, &extra)?;
    let (mut page, mut archived, mut environments) = Default::default();
    loop {
        let pause = fill(&service, &mut listing, &mut archived, &mut page).await?;
        // One wait for the disk covers every look before it.
        service.hub.read(|_, _| ()).await?;
        let next = Page::next(&page);
        let filled = std::mem::replace(&mut page, next);
        environments = send(connection, &listing, filled, environments).await?;
        match pause {
            Pause::Finished => return Ok(reply::Kind::Done(Done::default())),
            Pause::Refused(refusal) => {
                listing.skip_selector();
                connection.send(reply::Kind::Refusal(refusal), Some(listing.next)).await?;
            }
            _ => {}
        }
        yield_now().await;
    }
}

/// Takes turns until there is something to send.
async fn fill(
    service: &Service,
    listing: &mut Listing,
    archived: &mut Archived,
    page: &mut Page,
) -> Result<Pause, Failure> {
    let began = Instant::now();
    loop {
        let pause = service.hub.peek(|state| {
            let deadline = Instant::now() + TURN;
            let is_time_up = &|| Instant::now() >= deadline;
            listing.look(&Look { state, archived, now: host::now(), is_time_up }, page)
        });
        match pause {
            Pause::Finished | Pause::Refused(_) => return Ok(pause),
            Pause::Turn if page.is_full() => return Ok(pause),
            Pause::Turn => yield_now().await,
            Pause::Missing(numbers) => {
                archived.stretch.take_if(|stretch| stretch.selector != listing.next.selector);
                if archived.stretch.is_none() {
                    archived.jobs.clear();
                }
                // A job that has left memory is in the store only once that is committed.
                service.hub.read(|_, _| ()).await?;
                fetch(service, numbers, archived).await?;
            }
            Pause::NoStretch => *archived = next_stretch(service, listing).await?,
        }
        if !page.is_empty() && began.elapsed() > LONGEST_WAIT {
            return Ok(Pause::Turn);
        }
    }
}

async fn send(
    connection: &mut Connection,
    listing: &Listing,
    mut page: Page,
    mut environments: Environments,
) -> Result<Environments, Failure> {
    if !page.has_gaps() {
        if let Some(reply) = listing.form.reply(page.into_table()) {
            connection.send(reply, Some(listing.next)).await?;
        }
        return Ok(environments);
    }
    loop {
        let (part, rest);
        ((part, rest), page, environments) = (connection.service)
            .with_store(move |store| {
                let part = page.next_part(&mut environments, |id| store.variables(id))?;
                Ok((part, page, environments))
            })
            .await?;
        if let Some(reply) = listing.form.reply(part) {
            connection.send(reply, rest.or(Some(listing.next))).await?;
        }
        if rest.is_none() {
            return Ok(environments);
        }
    }
}

/// Memory is looked at before the store, so a job that moves to history meanwhile is not missed.
async fn next_stretch(service: &Service, listing: &Listing) -> Result<Archived, Failure> {
    let (from, most) = (listing.next.number, Archived::MOST);
    let first =
        |state: &State, _| state.jobs.range(from..).map(|(&n, _)| n).take(most + 1).collect();
    let live: Vec<JobNumber> = service.hub.read(first).await?;
    let live_end = live.get(most).copied();
    let (end, jobs) = service
        .with_store(move |store| {
            let mut jobs = store.histories_from(from, most + 1)?;
            let end = live_end.into_iter().chain(jobs.get(most).map(|last| last.job.number)).min();
            jobs.retain(|entry| end.is_none_or(|end| entry.job.number < end));
            Ok((end, jobs.into_iter().map(|entry| (entry.job.number, Some(entry))).collect()))
        })
        .await?;
    Ok(Archived { jobs, stretch: Some(Stretch { selector: listing.next.selector, end, live }) })
}

/// Looks at the job that `id` names, fetching it into `archived` if it has left memory.
pub async fn look_at<T>(
    service: &Service,
    id: &str,
    archived: &mut Archived,
    look: impl Fn(&State, &Archived, Timestamp) -> Result<T, Refusal>,
) -> Result<T, Failure> {
    loop {
        let attempt = |state: &State, now| match archived.missing(state, id) {
            Some(number) => Err(number),
            None => Ok(look(state, archived, now)),
        };
        match service.hub.read(attempt).await? {
            Ok(answer) => return Ok(answer?),
            Err(number) => fetch(service, vec![number], archived).await?,
        }
    }
}

async fn fetch(
    service: &Service,
    numbers: Vec<JobNumber>,
    into: &mut Archived,
) -> Result<(), Refusal> {
    into.jobs.extend(service.with_store(move |store| store.histories(numbers)).await?);
    Ok(())
}

pub async fn describe(connection: &mut Connection, mut request: Describe) -> Answer {
    loop {
        let look = |state: &State, _| view::describe_page(state, &request);
        let (statuses, rest) = connection.service.hub.read(look).await??;
        let page = reply::Kind::Statuses(Statuses { statuses });
        if rest.is_none() {
            return Ok(page);
        }
        connection.send(page, rest).await?;
        request.resume = rest;
        yield_now().await;
    }
}
