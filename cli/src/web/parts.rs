//! Pieces that several pages share. Maud escapes all text, and `bdi` keeps a user's text from turning
//! its neighbours around. The policy forbids `style`, so what has a measured size is drawn in SVG.

use maud::{Markup, Render, html};
use torsion_proto::{Code, Refusal};

use super::{
    memo::Gap,
    place::Place,
    source::{Row, Rows},
    words,
};

/// `id` lets the script find it again among cards that come and go.
pub fn card(id: &str, title: &str, beside_title: Markup, body: Markup) -> Markup {
    html! { section.card #(id) { header { h2 { (title) } (beside_title) } (body) } }
}

pub fn empty(what: &str, advice: impl Render) -> Markup {
    html! { div.empty { p { strong { (what) } } p { (advice) } } }
}

impl Render for Gap {
    fn render(&self) -> Markup {
        match self {
            Self::Pending => empty("Asking the server…", "This appears as soon as it answers."),
            Self::Away => empty("Not known", "This appears when the server is back."),
            Self::Refused(refusal) if refusal.is(Code::Unauthorized) => {
                empty("You may not see this", cause(refusal))
            }
            Self::Refused(refusal) => empty("The server cannot show this", cause(refusal)),
        }
    }
}

fn cause(refusal: &Refusal) -> String {
    if refusal.detail.is_empty() { refusal.to_string() } else { refusal.detail.clone() }
}

/// `part` as a width within `whole`.
pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.2}%", if whole > 0.0 { (100.0 * part / whole).clamp(0.0, 100.0) } else { 0.0 })
}

/// Its figures must also stand beside it in words.
pub fn meter(part: u64, whole: u64) -> Markup {
    html! {
        svg.meter aria-hidden="true" { rect width=(percent(part as f64, whole as f64)) height="100%" {} }
    }
}

pub fn tile(label: &str, figure: impl Render, rest: Markup) -> Markup {
    html! { div.tile { dt { (label) } dd.figure { (figure) } dd { (rest) } } }
}

pub fn pill(state: &str) -> Markup {
    html! { span.pill.(state) { (state) } }
}

/// One of a row of links, of which one is chosen. Choosing it again undoes the choice.
pub fn chip(place: &Place, name: &str, value: &str, label: impl Render) -> Markup {
    let is_chosen = place.get(name) == value;
    html! {
        a.chip href=(place.with(name, if is_chosen { "" } else { value }))
            aria-current=[is_chosen.then_some("true")] { (label) }
    }
}

/// The script follows each key; without it, Enter does.
pub fn search_box(place: &Place, label: &str) -> Markup {
    html! {
        form #search role="search" {
            input type="search" name="q" value=(place.get("q")) placeholder=(label) aria-label=(label)
                aria-keyshortcuts="/" autocomplete="off" spellcheck="false" maxlength="200";
            (place.hidden_but(&["q", "from"]))
        }
    }
}

pub fn facts(id: &str, pairs: impl IntoIterator<Item = (impl Render, impl Render)>) -> Markup {
    html! { dl.facts #(id) { @for (name, value) in pairs { dt { (name) } dd { bdi { (value) } } } } }
}

/// Where a list is to begin, as `pager` writes it.
pub fn page_start(place: &Place) -> (u64, u32) {
    let (number, index) = place.get("from").split_once('-').unwrap_or_default();
    (number.parse().unwrap_or(0), index.parse().unwrap_or(0))
}

pub fn pager(place: &Place, Rows { rest, .. }: &Rows) -> Markup {
    html! {
        nav.pager #pager aria-label="More jobs" {
            @if !place.get("from").is_empty() { a.chip href=(place.with("from", "")) { "First page" } }
            @if let Some((number, index)) = rest {
                a.chip rel="next" href=(place.with("from", &format!("{number}-{index}"))) { "Next page" }
            }
        }
    }
}

pub fn job_table<'a>(place: &Place, rows: impl IntoIterator<Item = &'a Row>) -> Markup {
    html! {
        table.jobs {
            thead { tr {
                th { "Job" } th { "Name" } th { "User" } th { "Queue" } th { "State" }
                th.number { "Cores" } th { "Time" } th { "Why" }
            } }
            tbody { @for row in rows { (job_row(place, row)) } }
        }
    }
}

fn job_row(place: &Place, row: &Row) -> Markup {
    let only = |choice, value| place.link("/jobs", &[(choice, value)]);
    html! {
        tr #{ "job-" (row.id) } {
            th scope="row" { a href=(place.job(&row.id)) { (row.id) } }
            td.name title=(row.name) { bdi { (row.name) } }
            td { a.quiet href=(only("user", &row.user)) { (row.user) } }
            td { a.quiet href=(only("queue", &row.queue)) { (row.queue) } }
            td { (pill(words::state(&row.state, row.exit_status))) }
            td.number.cores { (row.cores) }
            td.time {
                @if let Some(used) = row.used {
                    @if let Some(limit) = row.limit { (meter(used, limit)) }
                    (words::span(used))
                    @if let Some(limit) = row.limit { span.dim { " of " (words::span(limit)) } }
                } @else if let Some(queued) = row.queued {
                    span.dim title="When it was queued" { (words::from_now(queued)) }
                }
            }
            td.why {
                @match row.exit_status {
                    Some(status) if status != 0 && row.comment.is_empty() => { "exit status " (status) }
                    _ => bdi { (words::reason(&row.comment)) },
                }
            }
        }
    }
}
