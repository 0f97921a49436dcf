//! The queue, searchable, a page at a time.

use maud::{Markup, html};
use torsion_proto::JobName;

use super::{Context, Page};
use crate::web::{
    parts,
    place::Place,
    source::{Rows, Search},
};

/// The choices of state, with their letters.
const STATES: [(&str, &str); 4] =
    [("running", "RSE"), ("queued", "Q"), ("held", "HW"), ("finished", "C")];

pub async fn page(&Context { place, source, visit }: &Context<'_>) -> Page {
    let search = Search {
        within: place.get("queue").into(),
        members: false,
        words: place.get("q").into(),
        user: place.get("user").into(),
        states: chosen_states(place),
        from: parts::page_start(place),
    };
    let controls = html! {
        nav.chips aria-label="Jobs by state" {
            (state_chips(place))
            @for name in ["queue", "user"].into_iter().filter(|name| !place.get(name).is_empty()) {
                (parts::chip(place, name, place.get(name), html! {
                    span.unseen { "Remove the filter " } (name) " " b { (place.get(name)) } " ×"
                }))
            }
        }
        (parts::search_box(place, "Id, name, user, queue or account"))
    };
    let body = match source.jobs.get(search, visit).await {
        Ok(found) => html! {
            (shortcut(place, &found))
            @if found.rows.is_empty() { (none(place, &found)) } @else { (table(place, &found)) }
        },
        Err(gap) => html! { (gap) },
    };
    Page::section("Jobs", parts::card("jobs", "Jobs", controls, body))
}

/// Empty for all.
pub fn chosen_states(place: &Place) -> &'static str {
    STATES.iter().find(|(name, _)| *name == place.get("state")).map_or("", |(_, letters)| letters)
}

pub fn state_chips(place: &Place) -> Markup {
    html! {
        (parts::chip(place, "state", "", "all"))
        @for (name, _) in STATES { (parts::chip(place, "state", name, name)) }
    }
}

pub fn table(place: &Place, found: &Rows) -> Markup {
    html! { (parts::job_table(place, &found.rows)) (parts::pager(place, found)) }
}

/// A job that has moved to history, and a member of an array, are found by their ids alone.
fn shortcut(place: &Place, found: &Rows) -> Markup {
    let id = JobName::parse(place.get("q")).map(|(id, _)| id.to_string());
    html! {
        @if let Some(id) = id.filter(|id| found.rows.iter().all(|row| row.id != *id)) {
            p #shortcut { "For a job that is not listed here: " a href=(place.job(&id)) { "open job " (id) } }
        }
    }
}

fn none(place: &Place, found: &Rows) -> Markup {
    let is_narrowed =
        ["q", "state", "queue", "user", "from"].iter().any(|c| !place.get(c).is_empty());
    html! {
        @if is_narrowed {
            (parts::empty("No job matches", html! { a href=(place.link("/jobs", &[])) { "Show all jobs" } }))
        } @else {
            (parts::empty("No jobs", html! {
                "Those that " code { "qstat" } " would show you appear here. Try "
                code { "echo sleep 60 | qsub" }
            }))
        }
        (parts::pager(place, found))
    }
}
