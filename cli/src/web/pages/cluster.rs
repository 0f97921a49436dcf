//! The front page: how full the cluster is, its nodes and its queues.

use maud::{Markup, html};
use torsion_server::overview::{Census, Condition, Stock};

use super::{Context, Page, chart, map};
use crate::web::{
    parts::{self, card, tile},
    place::Place,
    words::count,
};

pub async fn page(&Context { place, source, visit }: &Context<'_>) -> Page {
    let census = match source.census.get((), visit).await {
        Ok(census) => census,
        Err(gap) => return Page::lacking("Cluster", gap),
    };
    let (nodes, timeline) =
        (source.nodes.get((), visit).await, source.timeline.get((), visit).await);
    let ahead = match &timeline {
        Ok(timeline) => chart::cores(timeline, &chart::Window::around(timeline, ""), &census),
        Err(gap) => html! { (gap) },
    };
    let to_timeline = html! { a href=(place.link("/timeline", &[])) { "Timeline" } };
    let body = html! {
        (tiles(place, &census))
        @match &nodes {
            Ok(nodes) => (map::card(place, &census, nodes)),
            Err(gap) => (card("nodes", "Nodes", html! {}, html! { (gap) })),
        }
        div.pair #pair {
            (card("ahead", "Cores ahead", to_timeline, ahead))
            (card("queues", "Queues", html! {}, queues(place, &census)))
        }
        @if let Ok(nodes) = &nodes { (map::troubles(place, nodes)) }
    };
    Page::section("Cluster", body)
}

fn tiles(place: &Place, census: &Census) -> Markup {
    let in_use = |label, stock: Stock| {
        let figure = format!("{}%", 100 * stock.used / stock.total().max(1));
        let rest = html! {
            (parts::meter(stock.used, stock.total()))
            (count(stock.used)) " of " (count(stock.total())) ", " (count(stock.free)) " free"
        };
        tile(label, figure, rest)
    };
    let nodes = |is_meant: fn(Condition) -> bool| -> u64 {
        census.nodes.iter().filter(|&(&one, _)| is_meant(one)).map(|(_, count)| count).sum()
    };
    let (all, up, down) =
        (nodes(|_| true), nodes(Condition::takes_jobs), nodes(|one| one == Condition::Down));
    let jobs = |state, number: u64| {
        html! { a.quiet href=(place.link("/jobs", &[("state", state)])) { (count(number)) } }
    };
    html! {
        dl.tiles #tiles {
            (in_use("Cores in use", census.cores))
            @if census.gpus.total() > 0 { (in_use("GPUs in use", census.gpus)) }
            (tile("Nodes up", html! { (count(up)) small { " of " (count(all)) } }, html! {
                span.alarm[down > 0] { (count(down)) " down" } ", " (count(all - up - down)) " offline"
            }))
            (tile("Running jobs", jobs("running", census.jobs(|jobs| jobs.running)), html! {
                (count(census.jobs(|jobs| jobs.suspended))) " suspended"
            }))
            (tile("Queued jobs", jobs("queued", census.jobs(|jobs| jobs.queued)), html! {
                (count(census.jobs(|jobs| jobs.held + jobs.waiting))) " held"
            }))
        }
    }
}

fn queues(place: &Place, census: &Census) -> Markup {
    if census.queues.is_empty() {
        return parts::empty(
            "No queues",
            html! { code { "qmgr -c 'create queue NAME'" } " makes one." },
        );
    }
    html! {
        table {
            thead { tr { th { "Queue" } th.number { "Running" } th.number { "Queued" } th.number { "Held" } } }
            tbody {
                @for queue in &census.queues {
                    @let jobs = &queue.jobs;
                    tr #{ "queue-" (queue.name) } {
                        th scope="row" {
                            a href=(place.link("/jobs", &[("queue", &queue.name)])) { (queue.name) }
                            @if !queue.is_enabled { " " span.pill.held title="It takes no new jobs" { "disabled" } }
                            @if !queue.is_started { " " span.pill.held title="Its jobs do not start" { "stopped" } }
                        }
                        @for number in [jobs.running, jobs.queued, jobs.held + jobs.waiting] {
                            td.number.dim[number == 0] { (count(number)) }
                        }
                    }
                }
            }
        }
    }
}
