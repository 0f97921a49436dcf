//! The figures of one or two replays, side by side.

use std::io::{self, Write};

use torsion_scheduler::replay::{Summary, Workload};

use super::sim::Trial;

/// A label, the digits after the point, and the value.
type Figure = (&'static str, usize, fn(&Summary) -> f64);

const FIGURES: [Figure; 8] = [
    ("Jobs run", 0, |s| s.all.jobs as f64),
    ("Jobs never allowed to start", 0, |s| s.never_started as f64),
    ("Mean bounded slowdown", 1, |s| s.all.mean_bounded_slowdown),
    ("Mean wait (min)", 1, |s| s.all.mean_wait_seconds / 60.0),
    ("Worst wait (h)", 1, |s| s.all.max_wait_seconds as f64 / 3600.0),
    ("Widest tenth: mean wait (min)", 1, |s| s.widest_tenth.mean_wait_seconds / 60.0),
    ("Widest tenth: worst wait (h)", 1, |s| s.widest_tenth.max_wait_seconds as f64 / 3600.0),
    ("Utilisation (%)", 1, |s| s.utilisation * 100.0),
];

pub fn caption(workload: &Workload) -> String {
    let (jobs, cores, left_out) = (workload.jobs.len(), workload.cores(), workload.left_out);
    format!("{jobs} jobs on {cores} processors; {left_out} records left out")
}

/// The heading first. Two trials get a column for their ratio.
pub fn rows(trials: &[Trial]) -> Vec<Vec<String>> {
    let names = trials.iter().map(|trial| trial.policy.clone());
    let ratio = (trials.len() == 2).then(|| "second/first".to_string());
    let mut rows = vec![[String::new()].into_iter().chain(names).chain(ratio).collect()];
    for (label, digits, figure) in FIGURES {
        let values: Vec<f64> = trials.iter().map(|trial| figure(&trial.summary)).collect();
        let ratio = match values[..] {
            [first, second] if first > 0.0 => Some(format!("{:.2}", second / first)),
            [_, _] => Some("-".into()),
            _ => None,
        };
        let cells = values.iter().map(|value| format!("{value:.digits$}"));
        rows.push([label.to_string()].into_iter().chain(cells).chain(ratio).collect());
    }
    rows
}

pub fn write(out: &mut impl Write, rows: &[Vec<String>]) -> io::Result<()> {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    for row in rows {
        write!(out, "{:<1$}", row[0], width(0))?;
        for (column, cell) in row.iter().enumerate().skip(1) {
            write!(out, "  {cell:>0$}", width(column))?;
        }
        writeln!(out)?;
    }
    Ok(())
}
