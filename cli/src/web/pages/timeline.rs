//! Who has cores until when, and who gets them next.

use itertools::Itertools;
use maud::{Markup, html};
use torsion_proto::Timestamp;
use torsion_server::overview::{Bar, Layer, Timeline};

use super::{
    Context, Page,
    chart::{self, SPANS, Window},
};
use crate::web::{
    parts::{self, card},
    place::Place,
    source::{Row, Rows},
    words,
};

pub async fn page(&Context { place, source, visit }: &Context<'_>) -> Page {
    let answers =
        (source.census.get((), visit).await, source.timeline_with_jobs.get((), visit).await);
    let (census, found) = match answers {
        (Ok(census), Ok(found)) => (census, found),
        (Err(gap), _) | (_, Err(gap)) => return Page::lacking("Timeline", gap),
    };
    let (timeline, rows) = &*found;
    let window = Window::around(timeline, place.get("span"));
    let spans = html! {
        nav.chips aria-label="How far ahead" {
            (parts::chip(place, "span", "", "fit"))
            @for (name, ..) in SPANS { (parts::chip(place, "span", name, name)) }
        }
    };
    let next = timeline.next_in_line.iter().filter_map(|id| row_of(rows, id)).collect_vec();
    let whose = html! { @if timeline.is_partial { span.dim { "You may see only your own jobs" } } };
    let bars = Bars { place, rows, window: window.with_some_past(), now: timeline.now };
    let body = html! {
        (card("ahead", "Cores ahead", spans, chart::cores(timeline, &window, &census)))
        (card("bars", "Jobs and reservations", whose, bars.table(timeline)))
        @if !next.is_empty() {
            (card("next", "Next in line", html! {}, parts::job_table(place, next)))
        }
    };
    Page::section("Timeline", body)
}

fn row_of<'a>(rows: &'a Rows, id: &str) -> Option<&'a Row> {
    rows.rows.iter().find(|row| row.id == id)
}

struct Bars<'a> {
    place: &'a Place,
    rows: &'a Rows,
    window: Window,
    now: Timestamp,
}

impl Bars<'_> {
    fn table(&self, Timeline { running, planned, reserved, .. }: &Timeline) -> Markup {
        if running.count + planned.count + reserved.count == 0 {
            let advice =
                "Jobs appear here once they run or are promised a start, as do reservations.";
            return parts::empty("Nothing runs, and nothing is planned", advice);
        }
        html! {
            table.bars {
                thead { tr {
                    th { "Job" } th.wide { "User" } th.number { "Cores" }
                    th.track { span.unseen { "When" } (self.window.axis()) }
                } }
                (self.layer("reserved", "Reservations", "earliest", reserved))
                (self.layer("planned", "Planned starts", "earliest", planned))
                (self.layer("running", "Running", "widest", running))
            }
        }
    }

    /// `choice` says which have a bar, if not all do.
    fn layer(&self, class: &str, title: &str, choice: &str, layer: &Layer) -> Markup {
        html! {
            @if layer.count > 0 {
                tbody #(class) {
                    tr.heading { th colspan="4" scope="rowgroup" {
                        (title) " " span.dim {
                            @if layer.count > layer.bars.len() { "the " (layer.bars.len()) " " (choice) " of " }
                            (words::count(layer.count))
                        }
                    } }
                    @for bar in layer.bars.iter().sorted_by_key(|bar| self.order(bar)) { (self.row(class, bar)) }
                }
            }
        }
    }

    fn order(&self, bar: &Bar) -> (Timestamp, Timestamp) {
        (bar.start.max(self.now), bar.end.unwrap_or(Timestamp::MAX))
    }

    fn row(&self, class: &str, bar: &Bar) -> Markup {
        let (Self { place, window, .. }, is_job) = (self, class != "reserved");
        let row = row_of(self.rows, &bar.name).filter(|_| is_job);
        let until = bar.end.map_or("with no end".into(), |end| format!("to {}", words::date(end)));
        let nodes = words::several(bar.nodes, "node");
        let when = format!("From {} {until}, on {nodes}", words::date(bar.start));
        let end = bar.end.unwrap_or(window.to).max(self.now);
        html! {
            tr #{ (class) "-" (bar.name) } {
                th.name scope="row" {
                    @if is_job { a href=(place.job(&bar.name)) { (bar.name) } } @else { (bar.name) }
                    @if let Some(row) = row { " " bdi { (row.name) } }
                }
                td.wide { @if let Some(row) = row { (row.user) } }
                td.number { (words::count(bar.cores)) }
                td.track {
                    svg role="img" {
                        title { (when) }
                        (window.rules())
                        @if bar.start < window.to {
                            rect class=(class) x=(window.place_of(bar.start)) y="20%"
                                width=(window.width_of(bar.start, end)) height="60%" rx="3" {}
                        } @else {
                            text x="100%" y="70%" { (words::date(bar.start)) " →" }
                        }
                        (window.rule("now", self.now))
                    }
                }
            }
        }
    }
}
