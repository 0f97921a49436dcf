//! Job listings, sent a page at a time so that the machine is never held for long.

use torsion_proto::wire::batch::{Cursor, Done, ListJobs, reply};

use super::{Answer, Connection, Failure, Service};
use crate::{
    machine::Caller,
    state::Entry,
    view::{Listing, Page, Position},
};

pub async fn answer(connection: &mut Connection, caller: Caller, mut request: ListJobs) -> Answer {
    let mut selectors = std::mem::take(&mut request.selectors);
    if selectors.is_empty() {
        selectors.push(String::new());
    }
    let resume = request.resume.unwrap_or_default();
    let listing = Listing::new(caller, request)?;
    let mut from = (resume.number, resume.index);
    for (place, selector) in (0..).zip(&selectors).skip(resume.selector as usize) {
        let mut archived = None;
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

/// `archived` keeps a job from history between its pages.
async fn page(
    service: &Service,
    listing: &Listing,
    selector: &str,
    archived: &mut Option<Entry>,
    from: Position,
) -> Result<Page, Failure> {
    let look = |archived: &Option<_>, state: &_, now| {
        listing.page(state, selector, archived.as_ref(), from, now)
    };
    let (mut page, missing) = service
        .hub
        .read(|state, now| (look(archived, state, now), Listing::missing_job(state, selector)))
        .await?;
    if let (Some(number), None) = (missing, &archived) {
        *archived = service.with_store(move |store| store.history(number)).await?;
        page = service.hub.read(|state, now| look(archived, state, now)).await?;
    }
    let mut page = page?;
    if !page.has_gaps() {
        return Ok(page);
    }
    Ok(service
        .with_store(move |store| page.fill_gaps(|id| store.variables(id)).map(|()| page))
        .await?)
}
