//! The tables on users, groups, accounts, classes and QOS that diagnose prints.

use std::io;

use itertools::Itertools;
use torsion_proto::wire::batch::inquiry::Subject;
use torsion_scheduler::{Kind, Name, reports::LimitReport};
use torsion_server::answers::Usage;

use super::{
    server::{Out, ask},
    style::{or_none, ratio, span},
};
use crate::commands::shared::console::{Outcome, Stop};

/// Those that diagnose and showstats spell alike, which the one for QOS is not.
#[derive(clap::Args)]
pub struct KindFlags {
    /// Users
    #[arg(short, group = "report")]
    users: bool,
    /// Groups
    #[arg(short, group = "report")]
    groups: bool,
    /// Accounts
    #[arg(short, group = "report")]
    accounts: bool,
    /// Classes, which are queues
    #[arg(short, group = "report")]
    classes: bool,
}

impl KindFlags {
    pub fn chosen(&self, qos: bool) -> Option<Kind> {
        let kinds = [Kind::User, Kind::Group, Kind::Account, Kind::Class, Kind::Qos];
        let flags = [self.users, self.groups, self.accounts, self.classes, qos];
        kinds.into_iter().zip(flags).find_map(|(kind, is_set)| is_set.then_some(kind))
    }
}

pub fn usage(kind: Option<Kind>, name: Option<&str>) -> Outcome<Usage> {
    let mut usage: Usage = ask(Subject::Usage, "")?;
    usage.report.credentials.retain(|(own_kind, own_name, _)| {
        kind.is_none_or(|kind| kind == *own_kind) && name.is_none_or(|name| *name == **own_name)
    });
    match name.filter(|_| usage.report.credentials.is_empty()) {
        Some(name) => Err(Stop::local(format_args!("'{name}' has had no job and has no settings"))),
        None => Ok(usage),
    }
}

pub fn settings(out: Out, usage: &Usage, kind: Kind) -> io::Result<()> {
    writeln!(out, "Displaying {} information...", kind.to_string().to_lowercase())?;
    writeln!(
        out,
        "Name         Priority        Flags         QDef      QOSList*        PartitionList Target  Limits\n"
    )?;
    let list = |names: &[Name]| or_none(names.join(":"));
    for (_, name, own) in &usage.report.credentials {
        let (priority, flags) = (own.priority, or_none(own.flags.iter().join(":")));
        let (default, qos, partitions) =
            (list(own.default_qos.as_slice()), list(&own.qos_list), list(&own.partitions));
        let target = own.target.map_or(0.0, |target| target.percent);
        let limits = or_none(own.limits.iter().map(limit).join(" "));
        writeln!(
            out,
            "{name:<12} {priority:>8} {flags:>12} {default:>12} {qos:>12}  {partitions:>20} {target:>6.2}  {limits}"
        )?;
    }
    writeln!(out)
}

/// `MAXJOB=4`, or soft and hard: `MAXJOB=4,8`.
fn limit(LimitReport { setting, soft, hard, .. }: &LimitReport) -> String {
    let name = setting.rsplit(' ').next().unwrap_or_default();
    match hard {
        Some(hard) if hard == soft => format!("{name}={hard}"),
        Some(hard) => format!("{name}={soft},{hard}"),
        None => format!("{name}={soft},-1"),
    }
}

pub fn fairshare(out: Out, Usage { fairshare_policy, report, .. }: &Usage) -> io::Result<()> {
    let (weights, all) = (&report.interval_weights, &report.system.intervals);
    let (depth, length) = (weights.len(), span(report.interval_seconds as i64));
    let decay = weights.get(1).unwrap_or(&1.0);
    writeln!(
        out,
        "FairShare Information\n\nDepth: {depth} intervals   Interval Length: {length}   Decay Rate: {decay:.2}\n"
    )?;
    writeln!(out, "FS Policy: {fairshare_policy}\n")?;
    let columns = |digits: usize, value: &dyn Fn(usize) -> f64| {
        (0..all.len().min(depth)).map(|age| format!(" {:>7.digits$}", value(age))).join("")
    };
    writeln!(out, "FSInterval        %     Target{}", columns(0, &|age| age as f64))?;
    writeln!(out, "FSWeight       ------- -------{}", columns(4, &|age| weights[age]))?;
    writeln!(out, "TotalUsage      100.00 -------{}", columns(1, &|age| all[age] / 3600.0))?;
    for (kind, group) in &report.credentials.iter().chunk_by(|(kind, ..)| *kind) {
        let title = if kind == Kind::Account { "ACCT".into() } else { kind.to_string() };
        writeln!(out, "\n{title}\n-------------")?;
        for (_, name, own) in group {
            let target = own.target.map(|target| format!("{:.2} ", target.percent));
            let name = format!("{name}{}", if target.is_some() { "*" } else { "" });
            let part =
                |age| 100.0 * ratio(own.intervals.get(age).copied().unwrap_or(0.0), all[age]);
            let target = target.as_deref().unwrap_or("-------");
            writeln!(out, "{name:<14} {:>7.2} {target:>7}{}", own.share, columns(2, &part))?;
        }
    }
    writeln!(out)
}
