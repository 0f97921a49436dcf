//! The policy and the fairshare history, from Maui's home.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use torsion_proto::{
    Timestamp,
    host::{
        self,
        files::{read_optional, setting_lines},
    },
    wire::batch::{
        Import,
        import::{Stage, Usage},
    },
};
use torsion_scheduler::{
    Kind,
    config::{self, Severity},
};

use super::{
    report::{Report, Topic},
    target::{Present, Target},
};
use crate::commands::shared::text::counted;

pub struct Maui {
    path: PathBuf,
    text: String,
    history: History,
}

/// Usage by credential, in the intervals that still count.
#[derive(Default)]
struct History {
    /// In the first interval.
    time: Timestamp,
    files: usize,
    usage: BTreeMap<Option<(Kind, String)>, Vec<f64>>,
}

impl Maui {
    /// `None` if the policy cannot be used; the report then says why.
    pub fn read(home: &Path, report: &mut Report) -> Result<Option<Self>> {
        let path = home.join("maui.cfg");
        let text =
            read_optional(&path)?.with_context(|| format!("there is no {}", path.display()))?;
        let reading = config::read(&path.to_string_lossy(), &text);
        for finding in &reading.findings {
            let topic = match finding.severity {
                Severity::NoEffect => Topic::NoEffect,
                Severity::Note => Topic::NotHonoured,
                Severity::Error => Topic::Obstacle,
            };
            report.say(topic, finding);
        }
        let Some(policy) = reading.policy else { return Ok(None) };
        if home.join("maui.ck").exists() {
            let lost = "reservations made with setres, and what setspri and setqos did to jobs";
            report.say(
                Topic::NotHonoured,
                format_args!("{}: {lost}", home.join("maui.ck").display()),
            );
        }
        let history =
            History::read(&statistics_in(home, &text), policy.fairshare_intervals(), report)?;
        Ok(Some(Self { path, text, history }))
    }

    pub fn bring(&self, present: &Present, target: &mut Target, report: &mut Report) -> Result<()> {
        if present.has(Stage::Policy) {
            report.sum_up("Policy", super::EARLIER);
        } else {
            target.install_policy(&self.text)?;
            report.sum_up("Policy", self.path.display().to_string());
        }
        let History { time, files, usage } = &self.history;
        if present.has(Stage::Usage) {
            report.sum_up("Fairshare", super::EARLIER);
        } else if *files == 0 {
            report.sum_up("Fairshare", "no history that still counts");
        } else {
            let of = |(credential, intervals): (&Option<(Kind, String)>, &Vec<f64>)| {
                let named =
                    credential.as_ref().map(|(kind, name)| (kind.to_string(), name.clone()));
                let (kind, name) = named.unwrap_or_default();
                Usage { kind, name, intervals: intervals.clone() }
            };
            let users = usage.keys().flatten().filter(|(kind, _)| *kind == Kind::User).count();
            let (stage, usage) = (Some(Stage::Usage.into()), usage.iter().map(of).collect());
            target.import(Import { stage, usage, usage_time: *time, ..Import::default() })?;
            let (files, users) = (counted(*files, "interval"), counted(users, "user"));
            report.sum_up("Fairshare", format!("{files}, of {users}"));
        }
        Ok(())
    }
}

/// `STATDIR`; but a home may have been copied from another host, with its `stats`.
fn statistics_in(home: &Path, policy: &str) -> PathBuf {
    let settings =
        setting_lines(policy).filter_map(|(_, line)| line.split_once(char::is_whitespace));
    let named = settings.filter(|(name, _)| name.eq_ignore_ascii_case("STATDIR")).last();
    let named = named.map(|(_, directory)| home.join(directory.trim()));
    named.filter(|directory| directory.is_dir()).unwrap_or_else(|| home.join("stats"))
}

impl History {
    /// Each interval has a file `FS.START`, of lines such as `user ann 3600.000`.
    fn read(directory: &Path, (length, depth): (u64, usize), report: &mut Report) -> Result<Self> {
        let mut history = Self { time: host::now(), ..Self::default() };
        if !directory.exists() {
            return Ok(history);
        }
        let unreadable = || format!("cannot read {}", directory.display());
        for entry in fs::read_dir(directory).with_context(unreadable)? {
            let path = entry.with_context(unreadable)?.path();
            let start =
                path.file_name().and_then(|name| name.to_str()?.strip_prefix("FS.")?.parse().ok());
            let age =
                |start: u64| (history.time.unsigned_abs() / length).saturating_sub(start / length);
            let Some(age) = start.map(age).filter(|&age| age < depth as u64) else { continue };
            history.files += 1;
            let (mut total, mut of_users) = (None, 0.0);
            for (number, line) in setting_lines(&read_optional(&path)?.unwrap_or_default()) {
                match usage_in(line) {
                    Some((None, used)) => total = Some(used),
                    Some((credential, used)) => {
                        of_users +=
                            if matches!(credential, Some((Kind::User, _))) { used } else { 0.0 };
                        history.add(credential, age as usize, used);
                    }
                    None => report.say(
                        Topic::NotHonoured,
                        format_args!(
                            "{}:{number}: it is not a kind, a name and an amount",
                            path.display()
                        ),
                    ),
                }
            }
            history.add(None, age as usize, total.unwrap_or(of_users));
        }
        Ok(history)
    }

    fn add(&mut self, credential: Option<(Kind, String)>, age: usize, used: f64) {
        let intervals = self.usage.entry(credential).or_default();
        intervals.resize(intervals.len().max(age + 1), 0.0);
        intervals[age] += used;
    }
}

/// With no credential for the whole system.
fn usage_in(line: &str) -> Option<(Option<(Kind, String)>, f64)> {
    let [kind, name, used] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let kind = match kind.to_ascii_uppercase().as_str() {
        "SCHED" | "TOTAL" => None,
        "ACCT" => Some(Kind::Account),
        other => Some(other.parse().ok()?),
    };
    let used = used.parse().ok().filter(|used: &f64| used.is_finite() && *used >= 0.0)?;
    Some((kind.map(|kind| (kind, name.into())), used))
}
