//! Settings for nodes that the cluster does not have. They are no error: the nodes may yet come.

use itertools::Itertools;

use super::{
    Finding, Severity,
    syntax::{self, Statement},
};
use crate::{
    Name,
    policy::{DEFAULT, HostPattern},
};

pub fn absent_nodes(file: &str, text: &str, nodes: &[Name]) -> Vec<Finding> {
    let statements = syntax::statements(text);
    let mentions = statements.iter().flat_map(|s| mentions(s).into_iter().map(|m| (s.line, m)));
    let findings = mentions.filter_map(|(line, (setting, hosts))| {
        let mut pattern = HostPattern::default();
        pattern.add(&hosts).ok()?;
        let mut absent = pattern.unknown_names(nodes.iter()).join(", ");
        if absent.is_empty() && !nodes.iter().any(|node| pattern.matches(node)) {
            absent = hosts;
        }
        let message = (!absent.is_empty()).then(|| format!("no node matches {absent}"))?;
        Some(Finding { file: file.into(), line, severity: Severity::Note, setting, message })
    });
    findings.collect()
}

/// Each setting of a line that names hosts, and those hosts.
fn mentions(statement: &Statement) -> Vec<(String, String)> {
    match (statement.name.as_str(), statement.index.as_deref()) {
        ("NODECFG", Some(DEFAULT | "GLOBAL")) => Vec::new(),
        ("NODECFG", Some(node)) => vec![(statement.subject(), node.into())],
        ("SRCFG" | "CLASSCFG", _) => (syntax::attributes(&statement.value).into_iter().flatten())
            .filter(|attribute| attribute.name == "HOSTLIST")
            .map(|attribute| (format!("{} HOSTLIST", statement.subject()), attribute.value))
            .collect(),
        _ => Vec::new(),
    }
}
