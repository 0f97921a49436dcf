//! The manual is true: what its pages show is typed in, on real clusters.

mod links;
mod reader;

use std::fs;

use torsion_tests::{Block, Cluster, Page, Site, Step, User, checkout, is_installed, lacks};

use self::reader::{Reader, is_followed};
use crate::{checkpoints, tm::cluster_with_library};

/// Each of these has a test below.
const FOLLOWED: [&str; 13] = [
    "README.md",
    "docs/admin-guide.md",
    "docs/checkpoints.md",
    "docs/clients.md",
    "docs/commands.md",
    "docs/failover.md",
    "docs/health.md",
    "docs/node-failure.md",
    "docs/parallel.md",
    "docs/preemption.md",
    "docs/qsub.md",
    "docs/scheduling.md",
    "docs/user-guide.md",
];

/// What those tests leave out: a page, how a block of it begins (or "" for all), and why.
const LEFT_OUT: &[(&str, &str, &str)] = &[
    ("README.md", "deploy/try", "local_cluster.rs runs it"),
    ("README.md", "$ deploy/package", "a test below finds the same commands in install.md"),
    ("README.md", "tests/run", "it is this suite"),
    ("docs/architecture.md", "", "a diagram"),
    ("docs/cluster.md", "", "joining.rs and local_cluster.rs run its commands"),
    ("docs/failover.md", "cargo bench", "a benchmark"),
    ("docs/fuzzing.md", "", "fuzzing takes minutes, and libFuzzer"),
    ("docs/health.md", "account required", "it needs sshd; logins.rs runs pbs_login under PAM"),
    ("docs/install.md", "", "the tests of the packages follow it"),
    ("docs/interactive.md", "qsub --its usual connection", "a diagram"),
    ("docs/migration.md", "", "the tests of torsion migrate follow it"),
    ("docs/monitoring.md", "", "the tests of the dashboard and the metrics follow it"),
    ("docs/nodes.md", "", "its example names another host; staging.rs stages files"),
    ("docs/performance.md", "", "benchmarks"),
    ("docs/simulation.md", "", "they run tests of this suite"),
    ("docs/store.md", "", "benchmarks, and an export as in backup.rs"),
];

fn pages() -> Vec<String> {
    let names = fs::read_dir(checkout().join("docs")).unwrap().map(|it| it.unwrap().file_name());
    let docs = names.map(|name| format!("docs/{}", name.display()));
    docs.filter(|path| path.ends_with(".md"))
        .chain(["README.md".into(), "CHANGELOG.md".into()])
        .collect()
}

fn is_left_out(path: &str, block: &Block) -> bool {
    LEFT_OUT.iter().any(|&(page, start, _)| page == path && block.text.starts_with(start))
}

/// The blocks that a page's test has to follow.
fn blocks_of(path: &str) -> Vec<Block> {
    assert!(FOLLOWED.contains(&path));
    Page::read(path).blocks.into_iter().filter(|block| !is_left_out(path, block)).collect()
}

/// For a page that begins with `torsion up`.
fn follow_from_the_start(path: &str) {
    Reader::at(&Cluster::unstarted(User::admin())).follow(&blocks_of(path));
}

fn follow_on(cluster: &Cluster, path: &str) {
    Reader::on(cluster).follow(&blocks_of(path));
}

/// A cluster as `torsion setup` leaves it, with the host `head`, its nodes, and other bare hosts.
fn site_of(nodes: &[&str], others: &[&str]) -> Site {
    let site = Site::of(&[&["head"], nodes, others].concat());
    let printed =
        site.root("head", &format!("torsion setup {} --shared /tmp", nodes.join(" "))).ok();
    site.root("head", "qmgr -c 'set server ignore_node_load = true, mail_from = never'").ok();
    let joins = printed.lines().filter_map(|line| line.find("torsion join").map(|at| &line[at..]));
    for (node, join) in nodes.iter().zip(joins) {
        site.root(node, join).ok();
    }
    site
}

#[test]
fn every_block_is_followed_or_left_out_for_a_reason() {
    for path in pages() {
        let blocks = Page::read(&path).blocks;
        for block in blocks.iter().filter(|block| !is_left_out(&path, block)) {
            let is_run = FOLLOWED.contains(&path.as_str()) && is_followed(block, &blocks);
            assert!(is_run, "no test follows {}: add one, or a reason to LEFT_OUT", block.place);
        }
    }
    for (path, start, _) in LEFT_OUT {
        let blocks = Page::read(path).blocks;
        assert!(blocks.iter().any(|block| block.text.starts_with(start)), "{path} lacks {start:?}");
    }
}

#[test]
fn the_readmes_session_works_in_the_shell_that_up_opens() {
    let files = Cluster::unstarted(User::ann());
    let steps: Vec<_> = blocks_of("README.md").iter().flat_map(Block::steps).collect();
    let typed: Vec<_> = steps.iter().map(|step| step.command.as_str()).collect();
    let up = typed[0].strip_prefix("target/release/torsion ").unwrap();
    let outcome = files.torsion(&format!("{up} <<'END'\n{}\nEND", typed[1..].join("\n")));
    let output = steps.iter().flat_map(|step| step.output.clone()).collect();
    assert_eq!(outcome.status, 0, "{outcome:?}");
    assert!(reader::agree(&Step { output, ..Step::default() }, &outcome.stdout), "{outcome:?}");
}

#[test]
fn the_readme_installs_by_commands_of_the_page_on_installing() {
    let tested = Page::read("docs/install.md").steps();
    let blocks = Page::read("README.md").blocks;
    let block = blocks.iter().find(|block| block.text.starts_with("$ deploy/package")).unwrap();
    for Step { host, command, .. } in block.steps() {
        assert!(tested.iter().any(|it| (&it.host, &it.command) == (&host, &command)), "{command}");
    }
}

#[test]
fn the_users_guide() {
    if !lacks("script", is_installed("script")) {
        follow_from_the_start("docs/user-guide.md");
    }
}

#[test]
fn the_admins_guide() {
    if Site::is_out_of_reach() {
        return;
    }
    let site = site_of(&["n1", "n2"], &[]);
    Reader::at(&site.files).with_hosts(&site).follow(&blocks_of("docs/admin-guide.md"));
}

#[test]
fn scheduling() {
    follow_from_the_start("docs/scheduling.md");
}

#[test]
fn preemption() {
    follow_from_the_start("docs/preemption.md");
}

#[test]
fn checkpoints() {
    let Some(cluster) = checkpoints::cluster(1, 1) else { return };
    follow_on(&cluster, "docs/checkpoints.md");
}

#[test]
fn parallel_jobs() {
    if !lacks("mpicc", is_installed("mpicc")) {
        follow_on(&cluster_with_library(), "docs/parallel.md");
    }
}

#[test]
fn failover() {
    if Site::is_out_of_reach() {
        return;
    }
    let site = site_of(&[], &["head2", "head3"]);
    Reader::at(&site.files).with_hosts(&site).follow(&blocks_of("docs/failover.md"));
}

#[test]
fn the_look_up_pages() {
    for page in ["clients", "commands", "health", "node-failure", "qsub"] {
        follow_on(&cluster_with_library(), &format!("docs/{page}.md"));
    }
}
