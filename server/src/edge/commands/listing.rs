//! Job listings, sent a page at a time so that the machine is never held for long.

use torsion_proto::{
    JobNumber, Refusal, Timestamp,
    attributes::ServerAttribute,
    wire::batch::{Cursor, Done, ListJobs, reply},
};

use super::{Answer, Connection, Failure, Service};
use crate::{
    machine::Caller,
    state::State,
    view::{Archived, Listing, Page, Position},
};

/// Jobs that a page takes from history, and from memory beside them.
const HISTORY_PAGE: usize = 256;

pub async fn answer(connection: &mut Connection, caller: Caller, mut request: ListJobs) -> Answer {
    let mut selectors = std::mem::take(&mut request.selectors);
    if selectors.is_empty() {
        selectors.push(String::new());
    }
    let resume = request.resume.unwrap_or_default();
    let extra = |state: &State, _| state.server.list(ServerAttribute::ExtraResources).to_vec();
    let extra = match request.conditions.is_empty() {
        true => Vec::new(),
        false => connection.service.hub.read(extra).await?,
    };
    let listing = Listing::new(caller, request, &extra)?;
    let mut from = (resume.number, resume.index);
    for (place, selector) in (0..).zip(&selectors).skip(resume.selector as usize) {
        let mut archived = Archived::default();
        loop {
            let (next, part) =
                match page(&connection.service, &listing, selector, &mut archived, from).await {
                    Ok(page) => (page.next, page.into_reply()),
                    Err(Failure::Refused(refusal)) => (None, Some(reply::Kind::Refusal(refusal))),
                    Err(Failure::Broken) => return Err(Failure::Broken),
                };
            from = next.unwrap_or_default();
            let selector = place + u32::from(next.is_none());
            if let Some(part) = part {
                connection
                    .send(part, Some(Cursor { selector, number: from.0, index: from.1 }))
                    .await?;
            }
            if next.is_none() {
                break;
            }
            tokio::task::yield_now().await;
        }
    }
    Ok(reply::Kind::Done(Done::default()))
}

/// Looks at the job that `id` names, fetching it into `archived` if it has left memory.
pub async fn look_at<T>(
    service: &Service,
    id: &str,
    archived: &mut Archived,
    look: impl Fn(&State, &Archived, Timestamp) -> Result<T, Refusal>,
) -> Result<T, Failure> {
    let first = |state: &State, now| (look(state, archived, now), Listing::missing_job(state, id));
    let (answer, missing) = service.hub.read(first).await?;
    let Some(number) = missing.filter(|number| !archived.jobs.contains_key(number)) else {
        return Ok(answer?);
    };
    fetch(service, vec![number], archived).await?;
    Ok(service.hub.read(|state, now| look(state, archived, now)).await??)
}

async fn fetch(
    service: &Service,
    numbers: Vec<JobNumber>,
    into: &mut Archived,
) -> Result<(), Refusal> {
    let found = service.with_store(move |store| store.histories(numbers)).await?;
    into.jobs.extend(found.into_iter().filter_map(|(number, entry)| Some((number, entry?))));
    Ok(())
}

/// A page of jobs from memory and from history, which misses none that moves there meanwhile.
async fn mixed_page(
    service: &Service,
    from: JobNumber,
    archived: &mut Archived,
    look: impl Fn(&State, &Archived, Timestamp) -> Result<Page, Refusal>,
) -> Result<Page, Failure> {
    let first = |state: &State, _| {
        state.jobs.range(from..).map(|(&n, _)| n).take(HISTORY_PAGE + 1).collect()
    };
    let mut live: Vec<JobNumber> = service.hub.read(first).await?;
    let mut wanted =
        service.with_store(move |store| store.in_history(from, HISTORY_PAGE + 1)).await?;
    archived.rest =
        [&live, &wanted].into_iter().filter_map(|all| all.get(HISTORY_PAGE).copied()).min();
    archived.jobs.retain(|number, _| *number >= from);
    loop {
        wanted.retain(|number| !archived.jobs.contains_key(number));
        fetch(service, wanted, archived).await?;
        let page;
        (wanted, page) = (service.hub)
            .read(|state, now| {
                let gone: Vec<_> = live.extract_if(.., |n| !state.jobs.contains_key(n)).collect();
                let page = gone.is_empty().then(|| look(state, archived, now));
                (gone, page)
            })
            .await?;
        if let Some(page) = page {
            return Ok(page?);
        }
    }
}

/// `archived` keeps jobs from history between pages.
async fn page(
    service: &Service,
    listing: &Listing,
    selector: &str,
    archived: &mut Archived,
    from: Position,
) -> Result<Page, Failure> {
    let look = |state: &State, archived: &Archived, now| {
        listing.page(state, selector, archived, from, now)
    };
    let mut page = match listing.searches_history(selector) {
        true => mixed_page(service, from.0, archived, look).await?,
        false => look_at(service, selector, archived, look).await?,
    };
    if !page.has_gaps() {
        return Ok(page);
    }
    Ok(service
        .with_store(move |store| page.fill_gaps(|id| store.variables(id)).map(|()| page))
        .await?)
}
