//! What the doctor has found, worst first, with one entry for what several hosts have in common.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

use itertools::Itertools;

use crate::commands::shared::text::{counted, printable};

const MOST_NAMED: usize = 8;

/// Its number is the exit status.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Note,
    /// Some jobs will fail or wait, or are not held to their limits.
    Warning,
    /// The cluster, a host or a user can get no work done.
    Fault,
}

#[derive(Default)]
pub struct Report {
    /// With the places of each.
    findings: BTreeMap<(Reverse<Severity>, String, String), Vec<String>>,
    looked_at: Vec<String>,
}

impl Severity {
    fn name(self) -> &'static str {
        ["note", "warning", "fault"][self as usize]
    }
}

impl Report {
    pub fn add(
        &mut self,
        severity: Severity,
        place: &str,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) {
        let places = self.findings.entry((Reverse(severity), problem.into(), fix.into()));
        places.or_default().push(place.into());
    }

    pub fn looked_at(&mut self, what: impl Into<String>) {
        self.looked_at.push(what.into());
    }

    pub fn worst(&self) -> Severity {
        self.findings.keys().next().map_or(Severity::Note, |(Reverse(severity), ..)| *severity)
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        for ((Reverse(severity), problem, fix), places) in &self.findings {
            let finding = format!("{}: {}: {problem}", severity.name(), some_of(places));
            writeln!(out, "{}\n  fix: {}", printable(&finding), printable(fix))?;
        }
        let count = |severity: Severity| {
            let found = self.findings.keys().filter(|(Reverse(own), ..)| *own == severity);
            counted(found.count(), severity.name())
        };
        let (faults, warnings) = (count(Severity::Fault), count(Severity::Warning));
        writeln!(out, "Looked at {}: {faults}, {warnings}", self.looked_at.join(", "))
    }
}

pub fn some_of(names: &[impl AsRef<str>]) -> String {
    let named = names.iter().take(MOST_NAMED).map(AsRef::as_ref).join(", ");
    match names.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_comes_first_and_a_common_finding_comes_once() {
        let mut report = Report::default();
        (1..=10).for_each(|n| report.add(Severity::Warning, &format!("n{n}"), "slow", "hurry"));
        assert_eq!(report.worst(), Severity::Warning);
        report.add(Severity::Fault, "head", "a\nb", "mend");
        report.looked_at("all");
        let text = crate::commands::shared::fixtures::printed(|out| report.write(out));
        let expected = "fault: head: a\\nb\n  fix: mend\n\
                        warning: n1, n2, n3, n4, n5, n6, n7, n8 and 2 more: slow\n  fix: hurry\n\
                        Looked at all: 1 fault, 1 warning\n";
        assert_eq!((text.as_str(), report.worst()), (expected, Severity::Fault));
    }
}
