//! Holds the rewrites against the outcomes, and against the table in docs/differences.md.

use std::collections::BTreeSet;

use regex_lite::Regex;

use super::{
    recording::Step,
    rewrites::{DIFFERENCES, Rewrite},
};

const TABLE: &str = include_str!("../../../docs/differences.md");

struct Rule {
    case: &'static str,
    steps: Regex,
    rewrite: Rewrite,
    old: Regex,
    is_needed: bool,
}

impl Rule {
    /// Returns whether it changed anything.
    fn apply(&self, [theirs, ours]: &mut [String; 2]) -> bool {
        let replace = |text: &mut String, new: &str| {
            let is_found = self.old.is_match(text);
            *text = self.old.replace_all(text, new).into_owned();
            is_found
        };
        match self.rewrite {
            Rewrite::Theirs(.., new) => replace(theirs, new),
            Rewrite::Ours(.., new) => replace(ours, new),
            Rewrite::Added(.., new) => !self.old.is_match(theirs) && replace(ours, new),
            Rewrite::Sorted(_) => {
                for text in [theirs, ours] {
                    let mut lines: Vec<_> = text.split_inclusive('\n').collect();
                    lines.sort();
                    *text = lines.concat();
                }
                true
            }
        }
    }
}

pub struct Judge(Vec<Rule>);

impl Judge {
    pub fn new() -> Self {
        let rules = DIFFERENCES.iter().flat_map(|&(case, rewrites)| {
            rewrites.iter().map(move |&rewrite| {
                let patterns = match rewrite {
                    Rewrite::Theirs(steps, old, _)
                    | Rewrite::Ours(steps, old, _)
                    | Rewrite::Added(steps, old, _) => [steps, old],
                    Rewrite::Sorted(steps) => [steps, ""],
                };
                let [steps, old] = patterns.map(|pattern| Regex::new(pattern).unwrap());
                Rule { case, steps, rewrite, old, is_needed: false }
            })
        });
        Self(rules.collect())
    }

    /// Fails with the lines that still differ after every rewrite.
    pub fn explain(&mut self, step: &Step, theirs: &str, ours: &str) -> Result<(), String> {
        if theirs == ours {
            return Ok(());
        }
        let label = step.label();
        let chosen: Vec<_> =
            (0..self.0.len()).filter(|&i| self.0[i].steps.is_match(&label)).collect();
        let rewritten = |rules: &[Rule], chosen: &[usize]| {
            let mut texts = [theirs.to_owned(), ours.to_owned()];
            let effective: Vec<_> =
                chosen.iter().copied().filter(|&i| rules[i].apply(&mut texts)).collect();
            (texts, effective)
        };
        let ([expected, actual], effective) = rewritten(&self.0, &chosen);
        for &index in &effective {
            if !self.0[index].is_needed {
                let others: Vec<_> =
                    chosen.iter().copied().filter(|&other| other != index).collect();
                let ([theirs, ours], _) = rewritten(&self.0, &others);
                self.0[index].is_needed = theirs != ours;
            }
        }
        if expected == actual { Ok(()) } else { Err(changed_lines(&expected, &actual)) }
    }

    /// What is listed but did not occur, or occurred but is not listed.
    pub fn stale(&self) -> Vec<String> {
        let marked = TABLE.lines().filter(|row| row.ends_with("| yes |"));
        let marked: BTreeSet<_> =
            marked.filter_map(|row| row.split('|').nth(1)).map(str::trim).collect();
        let ruled: BTreeSet<_> = self.0.iter().map(|rule| rule.case).collect();
        let idle = self.0.iter().filter(|rule| !rule.is_needed);
        idle.map(|rule| format!("no longer differs: {}: {}", rule.case, rule.old))
            .chain(
                marked
                    .difference(&ruled)
                    .map(|case| format!("marked as replayed, but is not: {case}")),
            )
            .chain(ruled.difference(&marked).map(|case| format!("not in the table: {case}")))
            .collect()
    }
}

fn changed_lines(expected: &str, actual: &str) -> String {
    let only = |sign: char, these: &str, those: &str| {
        let mut those: Vec<_> = those.lines().collect();
        let mut has_twin = |line: &&str| {
            those.iter().position(|other| other == line).map(|at| those.remove(at)).is_some()
        };
        these
            .lines()
            .filter(|line| !has_twin(line))
            .map(|line| format!("  {sign}{line}\n"))
            .collect::<String>()
    };
    match only('-', expected, actual) + &only('+', actual, expected) {
        lines if lines.is_empty() => format!("  in another order:\n{expected}  against\n{actual}"),
        lines => lines,
    }
}
