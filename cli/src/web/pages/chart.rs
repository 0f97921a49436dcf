//! A stretch of time as an axis, and the cores that are spoken for along it.

use std::fmt::Write;

use itertools::Itertools;
use maud::{Markup, html};
use torsion_proto::Timestamp;
use torsion_server::overview::{Census, Layer, Timeline};

use crate::web::{parts, words};

const HOUR: i64 = 3600;
/// Each with its length, and the step between its marks.
pub const SPANS: [(&str, i64, i64); 5] = [
    ("2h", 2 * HOUR, HOUR / 2),
    ("12h", 12 * HOUR, 3 * HOUR),
    ("2d", 48 * HOUR, 12 * HOUR),
    ("7d", 168 * HOUR, 48 * HOUR),
    ("30d", 720 * HOUR, 168 * HOUR),
];
/// The chart's own units, across and down.
const GRID: f64 = 1000.0;

#[derive(Clone, Copy)]
pub struct Window {
    pub from: Timestamp,
    pub to: Timestamp,
    step: i64,
}

impl Window {
    /// From now on, for the span so named, or else for one in which most jobs end.
    pub fn around(timeline: &Timeline, name: &str) -> Self {
        let bars = timeline.running.bars.iter().chain(&timeline.planned.bars);
        let ends = bars.filter_map(|bar| bar.end).sorted().collect_vec();
        let needed = ends.get(ends.len() * 3 / 4).map_or(12 * HOUR, |end| end - timeline.now);
        let named = SPANS.iter().find(|span| span.0 == name);
        let [.., longest] = SPANS;
        let &(_, length, step) =
            named.or(SPANS.iter().find(|span| span.1 >= needed)).unwrap_or(&longest);
        Self { from: timeline.now, to: timeline.now + length, step }
    }

    pub fn with_some_past(self) -> Self {
        Self { from: self.from - (self.to - self.from) / 6, ..self }
    }

    pub fn place_of(&self, time: Timestamp) -> String {
        self.width_of(self.from, time)
    }

    /// Of the part that lies within.
    pub fn width_of(&self, start: Timestamp, end: Timestamp) -> String {
        let length = end.min(self.to).saturating_sub(start.max(self.from));
        parts::percent(length as f64, (self.to - self.from) as f64)
    }

    pub fn rules(&self) -> Markup {
        html! { @for time in self.marks() { (self.rule("rule", time)) } }
    }

    pub fn rule(&self, class: &str, time: Timestamp) -> Markup {
        let x = self.place_of(time);
        html! { line class=(class) x1=(x) x2=(x) y2="100%" {} }
    }

    pub fn axis(&self) -> Markup {
        let format = match self.step / HOUR {
            ..12 => "%H:%M",
            12..24 => "%a %H:%M",
            _ => "%-d %b",
        };
        // At the very ends there is no room for a label.
        let margin = (self.to - self.from) / 25;
        let marks =
            self.marks().filter(|time| (self.from + margin..self.to - margin).contains(time));
        html! {
            svg.axis aria-hidden="true" {
                @for time in marks { text x=(self.place_of(time)) y="14" { (words::written(time, format)) } }
            }
        }
    }

    /// Round times on the local clock.
    fn marks(&self) -> impl Iterator<Item = Timestamp> {
        let from = jiff::Timestamp::from_second(self.from).unwrap_or_default();
        let local = self.from + i64::from(words::zone().to_offset(from).seconds());
        (self.from + (-local).rem_euclid(self.step)..self.to).step_by(self.step as usize)
    }
}

/// Jobs are stacked from below, and reservations hang from above: the gap between is free.
pub fn cores(timeline: &Timeline, window: &Window, census: &Census) -> Markup {
    let Timeline { running, planned, reserved, .. } = timeline;
    let all = census.cores.used + census.cores.free;
    let area = |class, layers: &[&Layer], edge| {
        html! { path class=(class) d=(outline(layers, window, all, edge)) {} }
    };
    let held = |layer| words::count(held_at(layer, timeline.now));
    let about = format!(
        "Of {} cores, jobs hold {} now, and {} are reserved",
        words::count(all),
        held(running),
        held(reserved)
    );
    html! {
        svg.chart role="img" aria-label=(about) {
            (window.rules())
            svg viewBox={ "0 0 " (GRID) " " (GRID) } preserveAspectRatio="none" {
                (area("reserved", &[reserved], 0.0))
                (area("planned", &[running, planned], GRID))
                (area("running", &[running], GRID))
            }
        }
        (window.axis())
        p.legend {
            span { i.key.running {} @if timeline.is_partial { "your running jobs" } @else { "running" } }
            span { i.key.planned {} "planned" }
            span { i.key.reserved {} "reserved" }
            span.dim { "of " (words::several(all, "core")) ", if each job takes its walltime" }
        }
    }
}

fn held_at(layer: &Layer, time: Timestamp) -> u64 {
    let passed = layer.cores.partition_point(|&(since, _)| since <= time);
    layer.cores[..passed].last().map_or(0, |&(_, cores)| cores)
}

/// The sum of these layers, as steps away from the top or the bottom `edge`.
fn outline(layers: &[&Layer], window: &Window, all: u64, edge: f64) -> String {
    let changes = layers.iter().map(|layer| layer.cores.iter().map(|&(time, _)| time)).kmerge();
    let mut path = format!("M0 {edge}");
    for time in changes.take_while(|&time| time < window.to) {
        let held: u64 = layers.iter().map(|layer| held_at(layer, time)).sum();
        let x = GRID * (time - window.from) as f64 / (window.to - window.from) as f64;
        let height = GRID * held.min(all) as f64 / all.max(1) as f64;
        // Writing to a String cannot fail.
        let _ = write!(path, "H{x:.1}V{:.1}", (edge - height).abs());
    }
    path + &format!("H{GRID}V{edge}Z")
}
