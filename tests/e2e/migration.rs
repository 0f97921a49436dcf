//! `torsion migrate`.

mod corpus;
mod jobs;
mod manual;
mod repeats;
mod settings;
mod torque;

use torsion_tests::{Cluster, Outcome, number_of};

/// Its output, which must have each of these, from a run that must end with this status.
#[track_caller]
fn reports(outcome: Outcome, status: i32, wanted: &[&str]) -> String {
    assert_eq!((outcome.status, outcome.stderr.as_str()), (status, ""), "{}", outcome.stdout);
    for text in wanted {
        assert!(outcome.stdout.contains(text), "{text:?} is not in\n{}", outcome.stdout);
    }
    outcome.stdout
}

fn start_scheduling(cluster: &Cluster) {
    cluster.qmgr("set server scheduling = true");
}

/// Without their server's name.
fn ids(cluster: &Cluster, options: &str) -> String {
    let ids = cluster.admin(&format!("qselect {options}")).ok();
    ids.lines().map(number_of).collect::<Vec<_>>().join(" ")
}
