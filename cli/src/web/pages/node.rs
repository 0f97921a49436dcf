//! One node, as `pbsnodes` shows it, with its jobs.

use maud::html;
use torsion_proto::Code;

use super::{Context, Page};
use crate::web::{
    memo::Gap,
    parts::{self, card},
    source::MOST_ON_A_NODE,
};

pub async fn page(&Context { place, source, visit }: &Context<'_>) -> Page {
    let missing = || {
        Page::missing("No such node", html! { a href=(place.link("/", &[])) { "Show all nodes" } })
    };
    // To the server, these mean many nodes.
    if place.get("name").is_empty() || place.get("name").starts_with(':') {
        return missing();
    }
    let found = match source.node.get(place.get("name").into(), visit).await {
        Ok(found) => found,
        Err(Gap::Refused(why)) if why.is(Code::UnknownNode) => return missing(),
        Err(gap) => return Page::lacking("Node", gap),
    };
    let (node, jobs) = &*found;
    let shown_apart = ["state", "note", "jobs", "status"];
    let settings = node.fields.iter().filter(|field| !shown_apart.contains(&field.name.as_str()));
    let settings = settings.map(|field| (&field.name, &field.value));
    let health = node.get("status").map(|status| {
        let pairs = status.split(',').filter_map(|pair| pair.split_once('='));
        parts::facts("health", pairs.filter(|(name, _)| !shown_apart.contains(name)))
    });
    let silent = || parts::empty("Its MOM is not connected", "Is pbs_mom running on the node?");
    let cut = html! { @if jobs.rows.len() == MOST_ON_A_NODE { span.dim { "The first " (MOST_ON_A_NODE) } } };
    let jobs = match (jobs.rows.is_empty(), node.get("jobs")) {
        (false, _) => parts::job_table(place, &jobs.rows),
        (true, None) => parts::empty("No job runs here", ""),
        (true, Some(_)) => parts::empty("Only other users' jobs run here", ""),
    };
    let body = html! {
        div.title #title {
            h1 { (node.name) }
            @for state in node.get("state").unwrap_or_default().split(',') { (parts::pill(state)) }
        }
        @if let Some(note) = node.get("note") { div.card.callout #note { p { bdi { (note) } } } }
        (card("jobs", "Jobs", cut, jobs))
        div.pair #pair {
            (card("set", "Settings", html! {}, parts::facts("settings", settings)))
            (card("reported", "Last report", html! {}, health.unwrap_or_else(silent)))
        }
    };
    Page::new(&node.name, body)
}
