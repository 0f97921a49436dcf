//! Each user's, group's and account's share of past usage, against its target.

use itertools::Itertools;
use maud::{Markup, html};
use torsion_scheduler::{Kind, Name, Target, TargetKind, reports::CredentialReport};
use torsion_server::answers::Usage;

use super::{Context, Page};
use crate::web::{
    parts::{self, card, percent},
    words,
};

const MOST_ROWS: usize = 50;
const KINDS: [(Kind, &str); 5] = [
    (Kind::Account, "Accounts"),
    (Kind::Group, "Groups"),
    (Kind::User, "Users"),
    (Kind::Class, "Queues"),
    (Kind::Qos, "QOS"),
];

type Entry<'a> = (&'a Name, &'a CredentialReport);

pub async fn page(&Context { place, source, visit }: &Context<'_>) -> Page {
    let usage = match source.usage.get((), visit).await {
        Ok(usage) => usage,
        Err(gap) => return Page::lacking("Fairshare", gap),
    };
    let intervals = usage.report.interval_weights.len();
    if intervals == 0 {
        let advice = html! {
            "To turn it on, set " code { "FSPOLICY DEDICATEDPS" } " in maui.cfg, and give targets such as "
            code { "GROUPCFG[NAME] FSTARGET=25" }
        };
        let body = html! { div.card { (parts::empty("Fairshare is off", advice)) } };
        return Page::section("Fairshare", body);
    }
    let search = place.get("q").to_lowercase();
    let mut kinds = KINDS.map(|(kind, title)| (title, entries(&usage, kind, &search)));
    kinds.sort_by_key(|(_, entries)| entries.iter().all(|(_, report)| report.target.is_none()));
    let about = html! {
        p.dim {
            "Shares of all usage over " (words::several(intervals, "interval")) " of "
            (words::span(usage.report.interval_seconds)) "; the mark on a bar is its target."
        }
        @if kinds.iter().all(|(_, entries)| entries.is_empty()) {
            @if search.is_empty() {
                (parts::empty("No usage yet", "Shares appear once a job has run."))
            } @else {
                (parts::empty("No name matches", ""))
            }
        }
    };
    let body = html! {
        (card("about", "Fairshare", parts::search_box(place, "Name"), about))
        @for (title, entries) in kinds.iter().filter(|(_, entries)| !entries.is_empty()) {
            (table(title, entries))
        }
    };
    Page::section("Fairshare", body)
}

/// Those with a target first, and the largest shares first.
fn entries<'a>(usage: &'a Usage, kind: Kind, search: &str) -> Vec<Entry<'a>> {
    let all = usage.report.credentials.iter();
    let chosen = all.filter(|(own, name, _)| *own == kind && name.to_lowercase().contains(search));
    let order = |(_, one): &Entry, (_, other): &Entry| {
        (other.target.is_some().cmp(&one.target.is_some())).then(other.share.total_cmp(&one.share))
    };
    chosen.map(|(_, name, report)| (name, report)).sorted_by(order).collect()
}

fn table(title: &str, entries: &[Entry]) -> Markup {
    let shown = &entries[..entries.len().min(MOST_ROWS)];
    let reach = |(_, one): &Entry| one.share.max(one.target.map_or(0.0, |target| target.percent));
    let scale = 1.05 * shown.iter().map(reach).fold(1.0, f64::max);
    let beside = html! {
        @if shown.len() < entries.len() {
            span.dim { (MOST_ROWS) " of " (words::count(entries.len())) "; search for the others" }
        }
    };
    let table = html! {
        table.shares {
            thead { tr {
                th { "Name" } th.track { span.unseen { "Share against target" } }
                th.number { "Share" } th.number { "Target" } th.wide { "Standing" }
                th.number.wide { "Cores now" }
            } }
            tbody { @for &(name, report) in shown { (row(title, name, report, scale)) } }
        }
    };
    card(title, title, beside, table)
}

fn row(kind: &str, name: &str, report: &CredentialReport, scale: f64) -> Markup {
    let excess = report.target.and_then(|target| excess(report.share, target));
    html! {
        tr #{ (kind) "-" (name) } {
            th.name scope="row" { bdi { (name) } }
            td.track {
                svg aria-hidden="true" {
                    rect.over[excess.is_some_and(|excess| excess > 0.0)] y="25%" height="50%" rx="3"
                        width=(percent(report.share, scale)) {}
                    @if let Some(target) = report.target {
                        @let x = percent(target.percent, scale);
                        line.target x1=(x) x2=(x) y1="8%" y2="92%" {}
                    }
                }
            }
            td.number { (format!("{:.1}%", report.share)) }
            td.number {
                @if let Some(Target { percent, kind }) = report.target {
                    @match kind { TargetKind::Floor => "≥ ", TargetKind::Ceiling => "≤ ", TargetKind::Both => "" }
                    (format!("{percent:.1}%"))
                }
            }
            td.wide.dim {
                @match excess {
                    Some(excess) if excess > 0.0 => (format!("{excess:.1} over")),
                    Some(excess) => (format!("{:.1} under", -excess)),
                    None => @if report.target.is_some() { "on target" },
                }
            }
            td.number.wide { (words::count(report.running_cores)) }
        }
    }
}

/// In points, where the target makes anything of it.
fn excess(share: f64, target: Target) -> Option<f64> {
    Some(share - target.percent).filter(|&excess| match target.kind {
        _ if excess.abs() < 0.05 => false,
        TargetKind::Both => true,
        TargetKind::Floor => excess < 0.0,
        TargetKind::Ceiling => excess > 0.0,
    })
}
