//! The table of `diagnose -p`.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use itertools::Itertools;
use torsion_scheduler::{Component, Factor, reports::PriorityReport};

use super::{server::Out, showq::Row, style::ratio};

/// A QOS can add weights, so not every job has every column.
type Columns = BTreeMap<Component, BTreeSet<Factor>>;

pub fn table(out: Out, rows: &[Row]) -> io::Result<()> {
    let jobs = rows
        .iter()
        .filter_map(|row| Some((&row.id, row.job.priority_parts.as_ref()?)))
        .collect_vec();
    let mut columns = Columns::new();
    for part in jobs.iter().flat_map(|(_, report)| &report.components) {
        columns.entry(part.component).or_default().extend(part.factors.iter().map(|f| f.factor));
    }
    writeln!(out, "diagnosing job priority information (partition: ALL)\n")?;
    let headings =
        cells(&columns, |component| format!("{component:?}"), |factor| format!("{factor:?}"));
    writeln!(out, "Job                    PRIORITY*{headings}")?;
    if let Some((_, first)) = jobs.first() {
        let weights = cells(
            &columns,
            |c| of_component(first, c).0.to_string(),
            |f| of_factor(first, f).0.to_string(),
        );
        writeln!(out, "             Weights   -------- {weights}")?;
    }
    writeln!(out)?;
    for (id, report) in jobs {
        let whole = report.components.iter().map(|part| (part.weight * part.value).abs()).sum();
        let share = |component| {
            let (weight, value) = of_component(report, component);
            format!("{:.1}", 100.0 * ratio((weight * value).abs(), whole))
        };
        let value = |factor| {
            let (weight, value) = of_factor(report, factor);
            format!("{:.1}", weight * value + 0.0)
        };
        let mark = if report.system_priority.is_some() { '*' } else { ' ' };
        writeln!(out, "{id:<20} {:>10.0}{mark}{}", report.priority, cells(&columns, share, value))?;
    }
    writeln!(out, "\n* indicates system prio set on job\n")
}

fn cells(
    columns: &Columns,
    component: impl Fn(Component) -> String,
    factor: impl Fn(Factor) -> String,
) -> String {
    let cell = |(&own, factors): (&Component, &BTreeSet<Factor>)| {
        let factors = factors.iter().map(|&one| format!("{:>9}", factor(one))).format(":");
        format!(" {:>7}({factors})", component(own))
    };
    columns.iter().map(cell).collect()
}

/// Its weight and its value.
fn of_component(report: &PriorityReport, component: Component) -> (f64, f64) {
    let found = report.components.iter().find(|part| part.component == component);
    found.map_or((0.0, 0.0), |part| (part.weight, part.value))
}

fn of_factor(report: &PriorityReport, factor: Factor) -> (f64, f64) {
    let mut all = report.components.iter().flat_map(|part| &part.factors);
    all.find(|one| one.factor == factor).map_or((0.0, 0.0), |one| (one.weight, one.value))
}
