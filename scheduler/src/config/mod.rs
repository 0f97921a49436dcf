//! Reads a maui.cfg. Nothing in it is passed over in silence: a setting takes effect, or is named
//! as having none, or is an error. A limit or access rule that cannot be honoured is an error.

mod access;
mod coherence;
mod credentials;
mod hosts;
mod limits;
mod nodes;
mod parameters;
mod rights;
mod standing;
mod syntax;
mod unsupported;
mod values;

use std::{collections::BTreeMap, fmt};

pub use hosts::absent_nodes;
use serde::{Deserialize, Serialize};
use syntax::Statement;
pub(crate) use values::choice;

use crate::{Policy, policy::Style};

const STYLE: &str = "SCHEDULINGPOLICY";

/// Maui's own defaults.
const DEFAULTS: &str = "
    SCHEDULINGPOLICY MAUI
    BACKFILLPOLICY FIRSTFIT
    BACKFILLMETRIC PROCS
    BACKFILLDEPTH 0
    BACKFILLMAXSCHEDULES 10000
    RESERVATIONPOLICY CURRENTHIGHEST
    RESERVATIONDEPTH 1
    NODEACCESSPOLICY SHARED
    NODEALLOCATIONPOLICY LASTAVAILABLE
    NODEAVAILABILITYPOLICY COMBINED
    FSPOLICY NONE
    FSINTERVAL 12:00:00
    FSDEPTH 8
    FSDECAY 1.0
    CREDWEIGHT 1
    FSWEIGHT 1
    RESWEIGHT 1
    SERVICEWEIGHT 1
    TARGETWEIGHT 1
    QUEUETIMEWEIGHT 1
    XFMINWCLIMIT 00:02:00
    ENABLENEGJOBPRIORITY FALSE
    REJECTNEGPRIOJOBS FALSE
    JOBPRIOACCRUALPOLICY QUEUEPOLICY
    ENABLEPOSUSERPRIORITY FALSE
    PREEMPTPOLICY REQUEUE
    JOBMAXOVERRUN 0";

/// Where the balanced policy differs. Priority is then the queue's, unless weights add to it.
const BALANCED: &str = "
    SCHEDULINGPOLICY BALANCED
    QUEUETIMEWEIGHT 0
    CLASSWEIGHT 1
    ENABLENEGJOBPRIORITY TRUE
    NODEALLOCATIONPOLICY FIRSTAVAILABLE
    NODEAVAILABILITYPOLICY DEDICATED";

#[derive(Debug)]
pub struct Reading {
    /// Not set if any finding is an error.
    pub policy: Option<Policy>,
    /// In the order of the file.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub file: String,
    pub line: usize,
    pub severity: Severity,
    pub setting: String,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    NoEffect,
    /// It takes effect, but not in full.
    Note,
    Error,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { file, line, setting, message, .. } = self;
        match self.severity {
            Severity::NoEffect => write!(f, "{file}:{line}: {setting} has no effect: {message}"),
            Severity::Note => write!(f, "{file}:{line}: {setting}: {message}"),
            Severity::Error => write!(f, "{file}:{line}: error: {setting}: {message}"),
        }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Reader::new("", Style::Balanced, &[]).policy
    }
}

impl Policy {
    /// What Maui does with an empty file: first come, first served, with EASY backfill.
    pub fn maui() -> Self {
        Reader::new("", Style::Maui, &[]).policy
    }
}

/// `file` is only for the findings to name.
pub fn read(file: &str, text: &str) -> Reading {
    let statements = syntax::statements(text);
    let style = statements.iter().rfind(|statement| statement.name == STYLE);
    let style = style.and_then(|statement| choice(&statement.value).ok()).unwrap_or(Style::Maui);
    let mut reader = Reader::new(file, style, &statements);
    statements.iter().for_each(|statement| reader.statement(statement));
    reader.check_as_a_whole();
    let Reader { policy, mut findings, .. } = reader;
    findings.sort_by_key(|finding| finding.line);
    let is_usable = findings.iter().all(|finding| finding.severity != Severity::Error);
    Reading { policy: is_usable.then_some(policy), findings }
}

/// Why a setting did not simply take effect. A plain message is an error.
struct Remark(Severity, String);

type Applied = Result<(), Remark>;

impl From<String> for Remark {
    fn from(message: String) -> Self {
        Self(Severity::Error, message)
    }
}

fn no_effect<T>(why: impl Into<String>) -> Result<T, Remark> {
    Err(Remark(Severity::NoEffect, why.into()))
}

fn note(what: impl Into<String>) -> Applied {
    Err(Remark(Severity::Note, what.into()))
}

fn error<T>(what: impl Into<String>) -> Result<T, Remark> {
    Err(Remark(Severity::Error, what.into()))
}

struct Reader<'a> {
    file: &'a str,
    /// Some settings depend on others that may come later.
    statements: &'a [Statement],
    policy: Policy,
    findings: Vec<Finding>,
    /// The line on which each setting in effect was made, unless it is a default.
    lines: BTreeMap<String, usize>,
}

impl<'a> Reader<'a> {
    fn new(file: &'a str, style: Style, statements: &'a [Statement]) -> Self {
        let (policy, findings, lines) = (Policy::blank(style), Vec::new(), BTreeMap::new());
        let mut reader = Self { file, statements, policy, findings, lines };
        for defaults in [DEFAULTS, if style == Style::Balanced { BALANCED } else { "" }] {
            syntax::statements(defaults).iter().for_each(|statement| reader.statement(statement));
            reader.lines.clear();
        }
        debug_assert_eq!(reader.findings, []);
        reader
    }

    fn statement(&mut self, statement: &Statement) {
        let Statement { line, name, index, value } = statement;
        let subject = statement.subject();
        let kind = name.strip_suffix("CFG").and_then(|kind| kind.parse().ok());
        if kind.is_none() && !matches!(name.as_str(), "SYSCFG" | "NODECFG" | "SRCFG") {
            let applied = self.parameter(statement);
            return self.record(*line, subject, value, applied);
        }
        let index = index.as_deref().or((name == "SYSCFG").then_some(""));
        let index = index.ok_or_else(|| format!("say which one it is for: {name}[NAME]"));
        let (index, attributes) = match index.and_then(|i| Ok((i, syntax::attributes(value)?))) {
            Ok(both) => both,
            Err(mistake) => return self.record(*line, subject, value, Err(mistake.into())),
        };
        for attribute in attributes {
            let setting = format!("{subject} {}", attribute.subject());
            let applied = match name.as_str() {
                "NODECFG" => self.node(index, &attribute.name, &attribute.value),
                "SRCFG" => self.standing(index, &attribute.name, &attribute.value),
                _ => self.credential(kind.map(|kind| (kind, index)), &attribute, &setting),
            };
            self.record(*line, setting, &attribute.value, applied);
        }
    }

    fn record(&mut self, line: usize, setting: String, value: &str, applied: Applied) {
        if matches!(applied, Ok(()) | Err(Remark(Severity::Note, _))) {
            let earlier = self.lines.insert(setting.clone(), line);
            let mut value = value.to_string();
            match earlier.zip(self.policy.in_effect.get(&setting).cloned()) {
                Some((_, old)) if standing::adds_up(&setting) => value = format!("{old},{value}"),
                Some((earlier, old)) if old != value => {
                    let why = format!("line {line} sets it again");
                    self.remark(earlier, setting.clone(), Remark(Severity::NoEffect, why));
                }
                _ => {}
            }
            self.policy.in_effect.insert(setting.clone(), value);
        }
        if let Err(remark) = applied {
            self.remark(line, setting, remark);
        }
    }

    fn remark(&mut self, line: usize, setting: String, Remark(severity, message): Remark) {
        self.findings.push(Finding { file: self.file.into(), line, severity, setting, message });
    }

    /// Says the same of every setting in the file that `applies` picks.
    fn remark_on_all(&mut self, applies: impl Fn(&str) -> bool, severity: Severity, why: &str) {
        let (picked, others) =
            std::mem::take(&mut self.lines).into_iter().partition(|(name, _)| applies(name));
        self.lines = others;
        for (setting, line) in picked {
            self.policy.in_effect.remove(&setting);
            self.remark(line, setting, Remark(severity, why.into()));
        }
    }
}
