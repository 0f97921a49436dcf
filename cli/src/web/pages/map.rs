//! The nodes as a map of their use: a square for each, in groups by the stems of their names.

use std::cmp::Reverse;

use itertools::Itertools;
use maud::{Markup, html};
use torsion_server::overview::{Census, Condition, NodeCell};

use crate::web::{parts, place::Place, words};

/// Names with more stems than this tell nothing of how the cluster is built.
const MOST_GROUPS: usize = 24;
const MOST_TROUBLES: usize = 25;

pub fn card(place: &Place, census: &Census, nodes: &[NodeCell]) -> Markup {
    let (search, condition) = (place.get("q").to_lowercase(), place.get("state").parse().ok());
    let is_chosen = |node: &&NodeCell| {
        condition.is_none_or(|condition| node.condition == condition)
            && search.split_whitespace().all(|word| mentions(node, word))
    };
    let chosen = nodes.iter().filter(is_chosen).collect_vec();
    let size = match chosen.len() {
        ..=48 => "named",
        49..=600 => "large",
        601..=3000 => "small",
        _ => "tiny",
    };
    let controls = html! {
        nav.chips aria-label="Nodes by state" {
            @for (&condition, &count) in &census.nodes {
                (parts::chip(place, "state", condition.word(), html! {
                    i.key.(condition.word()) {} (condition.word()) " " b { (words::count(count)) }
                }))
            }
        }
        (parts::search_box(place, "Name, property or note"))
    };
    let body = html! {
        @if nodes.is_empty() {
            (parts::empty("No nodes yet", html! { code { "torsion token" } " prints the command that joins one." }))
        } @else if chosen.is_empty() {
            (parts::empty("No node matches", html! { a href=(place.link("/", &[])) { "Show all nodes" } }))
        } @else {
            div.map.(size) #map role="group" aria-label="Nodes; the arrow keys move among them" {
                @for (order, (stem, members)) in groups(chosen).iter().enumerate() {
                    (group(place, stem, members, order == 0, size == "named"))
                }
            }
            p #readout data-keep aria-hidden="true" {}
        }
    };
    parts::card("nodes", "Nodes", controls, body)
}

/// The nodes that take no jobs, and why.
pub fn troubles(place: &Place, nodes: &[NodeCell]) -> Markup {
    let troubled = nodes.iter().filter(|node| !node.condition.takes_jobs());
    let troubled = troubled.sorted_by_key(|node| Reverse(node.condition)).collect_vec();
    let beside = html! {
        @if troubled.len() > MOST_TROUBLES {
            span.dim { (MOST_TROUBLES) " of " (words::count(troubled.len())) "; the map has them all" }
        }
    };
    let table = html! {
        table {
            thead { tr { th { "Node" } th { "State" } th { "Note" } } }
            tbody {
                @for node in troubled.iter().take(MOST_TROUBLES) {
                    tr #{ "node-" (node.name) } {
                        th scope="row" { a href=(place.node(&node.name)) { (node.name) } }
                        td { (parts::pill(node.condition.word())) }
                        td.why { bdi { (node.remark.as_deref().unwrap_or_default()) } }
                    }
                }
            }
        }
    };
    html! { @if !troubled.is_empty() { (parts::card("troubles", "Out of service", beside, table)) } }
}

fn mentions(node: &NodeCell, word: &str) -> bool {
    let texts = node.properties.iter().chain(&node.remark).map(String::as_str);
    texts.chain([&*node.name]).any(|text| text.to_lowercase().contains(word))
}

/// `gpu07.example.org` is `gpu` and 7.
fn stem_and_number(name: &str) -> (&str, u64) {
    let short = name.split('.').next().unwrap_or(name);
    let stem = short.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem.trim_end_matches(['-', '_']), short[stem.len()..].parse().unwrap_or(0))
}

fn groups(mut nodes: Vec<&NodeCell>) -> Vec<(&str, Vec<&NodeCell>)> {
    nodes.sort_by_cached_key(|node| stem_and_number(&node.name));
    let stem = |node| -> &str { stem_and_number(&(node as &NodeCell).name).0 };
    let groups = nodes.chunk_by(|&one, &other| stem(one) == stem(other));
    match groups.map(|group| (stem(group[0]), group.to_vec())).collect_vec() {
        groups if (2..=MOST_GROUPS).contains(&groups.len()) => groups,
        _ => vec![("", nodes)],
    }
}

/// Only the map's first square is a stop for the Tab key.
fn group(place: &Place, stem: &str, nodes: &[&NodeCell], is_first: bool, is_named: bool) -> Markup {
    let used: u64 = nodes.iter().map(|node| node.used_cores).sum();
    let all: u64 = nodes.iter().map(|node| u64::from(node.cores)).sum();
    html! {
        div.group #{ "group-" (stem) } {
            @if !stem.is_empty() { h3 { (stem) small { (100 * used / all.max(1)) "% used" } } }
            div.cells {
                @for (order, node) in nodes.iter().enumerate() {
                    a class=(shade(node)) href=(place.node(&node.name)) title=(summary(node))
                        tabindex=[(!is_first || order > 0).then_some(-1)] {
                        @if is_named {
                            b { (node.name) }
                            @if node.condition.takes_jobs() { (node.used_cores) " of " (node.cores) }
                            @else { (node.condition.word()) }
                        }
                    }
                }
            }
        }
    }
}

fn shade(node: &NodeCell) -> &'static str {
    match (node.condition, 3 * node.used_cores / u64::from(node.cores.max(1))) {
        (Condition::Partial, 0) => "low",
        (Condition::Partial, 2) => "high",
        (condition, _) => condition.word(),
    }
}

fn summary(node: &NodeCell) -> String {
    let mut text = format!("{}: {} of {} cores", node.name, node.used_cores, node.cores);
    let state = (!node.condition.takes_jobs()).then(|| node.condition.word());
    text.extend(state.into_iter().chain(node.remark.as_deref()).flat_map(|more| [", ", more]));
    text
}
