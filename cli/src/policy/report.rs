//! A replay as one HTML page that needs nothing else. Maud escapes all text that goes into it.

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use torsion_scheduler::replay::{Sample, Workload};

use super::{sim::Trial, table};

const SAMPLES: usize = 160;
const WIDTH: f64 = 800.0;
const HEIGHT: f64 = 200.0;
const TICKS: u8 = 4;

const STYLE: &str = "
    :root { color-scheme: light dark }
    body { font: 15px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
    h1 { font-size: 1.4rem; overflow-wrap: anywhere } h2 { font-size: 1.05rem; margin: 2rem 0 .3rem }
    table { border-collapse: collapse; font-variant-numeric: tabular-nums }
    td, th { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #8884 }
    td:first-child { text-align: left; padding-left: 0 }
    svg { width: 100% } text { font-size: 12px; fill: currentColor } line { stroke: #8884 }
    polyline { fill: none; stroke: currentColor; stroke-width: 1.5 } rect { fill: currentColor }
    .policy0 { color: #1f77d0 } .policy1 { color: #dd7500 } .key { margin-right: 1.5rem }";

pub fn page(name: &str, workload: &Workload, trials: &[Trial]) -> String {
    let samples = trials.iter().map(|trial| workload.samples(&trial.runs, SAMPLES)).collect_vec();
    let rows = table::rows(trials);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Replay of " (name) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { "Replay of " (name) }
                p { (table::caption(workload)) }
                table {
                    tr { @for cell in &rows[0] { th { (cell) } } }
                    @for row in &rows[1..] { tr { @for cell in row { td { (cell) } } } }
                }
                (chart("Utilisation (%)", trials, over_time(&samples, |s| s.utilisation * 100.0)))
                (chart("Queue length (jobs waiting)", trials, over_time(&samples, |s| s.jobs_waiting)))
                (chart("Mean wait by job size (min)", trials, by_size(trials)))
            }
        }
    };
    page.into_string()
}

struct Plot {
    top: f64,
    marks: Markup,
    /// Each with its place along the axis, from 0 to 1.
    labels: Vec<(f64, String)>,
    axis: &'static str,
}

fn chart(title: &str, trials: &[Trial], Plot { top, marks, labels, axis }: Plot) -> Markup {
    html! {
        h2 { (title) }
        @for (index, trial) in trials.iter().enumerate() {
            span class={ "key policy" (index) } { "■ " (trial.policy) }
        }
        svg viewBox={ "-60 -12 " (WIDTH + 80.0) " " (HEIGHT + 56.0) } role="img" aria-label=(title) {
            @for tick in 0..=TICKS {
                @let value = top * f64::from(tick) / f64::from(TICKS);
                line x1="0" x2=(WIDTH) y1=(y(value, top)) y2=(y(value, top)) {}
                text x="-8" y=(y(value, top) + 4.0) text-anchor="end" { (value) }
            }
            @for (place, label) in labels {
                text x=(place * WIDTH) y=(HEIGHT + 18.0) text-anchor="middle" { (label) }
            }
            text x=(WIDTH / 2.0) y=(HEIGHT + 38.0) text-anchor="middle" { (axis) }
            (marks)
        }
    }
}

fn y(value: f64, top: f64) -> f64 {
    HEIGHT * (1.0 - value / top)
}

/// The end of an axis that covers the values in round steps.
fn round_top(values: impl Iterator<Item = f64>) -> f64 {
    let step = values.fold(1.0, f64::max) / f64::from(TICKS);
    // In whole numbers: `powf` and `log10` would have every command load the C math library.
    let unit = 10f64.powi(((step * 1000.0) as u64).max(1).ilog10() as i32 - 3);
    let round = [1.0, 2.5, 5.0].into_iter().find(|round| round * unit >= step - 1e-9);
    round.unwrap_or(10.0) * unit * f64::from(TICKS)
}

fn over_time(series: &[Vec<Sample>], value: fn(&Sample) -> f64) -> Plot {
    let all = || series.iter().flatten();
    let (first, last) = all().map(|sample| sample.start).minmax().into_option().unwrap_or((0, 0));
    let (span, top) = ((last - first).max(1) as f64, round_top(all().map(value)));
    let point = |s: &Sample| {
        format!("{:.1},{:.1}", (s.start - first) as f64 / span * WIDTH, y(value(s), top))
    };
    let (unit, axis) = match span {
        ..18_000.0 => (60.0, "minutes from the first job"),
        ..432_000.0 => (3600.0, "hours from the first job"),
        _ => (86_400.0, "days from the first job"),
    };
    let places = (0..=TICKS).map(|tick| f64::from(tick) / f64::from(TICKS));
    let marks = html! {
        @for (index, samples) in series.iter().enumerate() {
            polyline class={ "policy" (index) } points=(samples.iter().map(point).join(" ")) {}
        }
    };
    let labels = places.map(|place| (place, format!("{:.0}", place * span / unit))).collect();
    Plot { top, marks, labels, axis }
}

fn by_size(trials: &[Trial]) -> Plot {
    let all = || trials.iter().flat_map(|trial| &trial.summary.by_size);
    let sizes = all().map(|class| class.most_cores).sorted().dedup().collect_vec();
    let top = round_top(all().map(|class| class.waits.mean_wait_seconds / 60.0));
    let slot = WIDTH / sizes.len().max(1) as f64;
    let width = slot * 0.7 / trials.len() as f64;
    let marks = html! {
        @for (index, trial) in trials.iter().enumerate() {
            @for class in &trial.summary.by_size {
                @let place = sizes.partition_point(|&size| size < class.most_cores) as f64;
                @let minutes = class.waits.mean_wait_seconds / 60.0;
                rect class={ "policy" (index) } x=((place + 0.15) * slot + index as f64 * width)
                    y=(y(minutes, top)) width=(width) height=(HEIGHT - y(minutes, top)) {
                    title { (format!("{}: {minutes:.1} min over {} jobs", trial.policy, class.waits.jobs)) }
                }
            }
        }
    };
    let label =
        |most: u64| if most <= 2 { most.to_string() } else { format!("{}-{most}", most / 2 + 1) };
    let labels =
        (0..).zip(&sizes).map(|(i, &most)| ((f64::from(i) + 0.5) * slot / WIDTH, label(most)));
    Plot { top, marks, labels: labels.collect(), axis: "cores" }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;
    use torsion_scheduler::Policy;

    use super::*;

    #[test]
    fn the_page_has_three_charts_and_names_stay_text() {
        let workload =
            Workload::parse("; MaxProcs: 2\n1 0 0 9 2 0 0 2 9\n2 0 0 9 1 0 0 1 9").unwrap();
        let runs = workload.replay(Policy::default(), TimeZone::UTC, |_| {});
        let summary = workload.summarise(&runs);
        let trial = Trial { policy: "<b>\"".into(), summary, replay_seconds: 0.0, runs };
        let page = page("<script>", &workload, &[trial]);
        assert_eq!(page.matches("<svg").count(), 3);
        assert!(page.contains("&lt;script&gt;") && page.contains("&lt;b&gt;"));
        assert!(["<script>", "<b>", "NaN"].iter().all(|text| !page.contains(text)));
    }
}
