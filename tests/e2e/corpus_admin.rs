//! Real sites' qmgr commands, nodes files and MOM configurations, as they are and as Windows
//! would save them.

use regex_lite::Regex;
use torsion_tests::{Cluster, corpus, wait_until};

fn on_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', " \r\n\r\n"))
}

#[test]
fn every_sites_settings_take_hold_and_print_so_that_they_load_again() {
    for (file, text) in corpus("qmgr") {
        let cluster = Cluster::up(1, 1);
        let load = |commands: &str| {
            cluster.admin("qmgr -c 'delete queue @default'").ok();
            cluster.write("commands", commands);
            let outcome = cluster.admin("qmgr <commands");
            assert_eq!(outcome.status, 0, "{file}: {outcome:?}");
            cluster.admin("qmgr -c 'print server'").ok()
        };
        let printed = load(&text);
        let plain = |line: &str| line.replace("+=", "=").replace([' ', '\t'], "").to_lowercase();
        let settings: Vec<_> = printed.lines().map(plain).collect();
        for line in text.lines().filter(|line| line.trim().starts_with("set")) {
            // A start is enough, since `exec` is printed as `Execution`.
            let is_there = settings.iter().any(|setting| setting.starts_with(&plain(line)));
            assert!(is_there, "{file}: {line} is not in\n{printed}");
        }
        assert_eq!(load(&printed), printed, "{file}");
        assert_eq!(load(&on_windows(&text)), printed, "{file}");
    }
}

#[test]
fn every_sites_nodes_file_gives_its_nodes() {
    let cluster = Cluster::up(1, 1);
    for (file, text) in corpus("nodes") {
        let load = |text: &str| {
            cluster.kill("server");
            cluster.write(cluster.dir().join("server/server_priv/nodes"), text);
            cluster.restart("server");
            cluster.admin("qmgr -c 'print node @default'").ok()
        };
        let printed = load(&text);
        assert_eq!(printed.matches("\ncreate node ").count(), text.lines().count(), "{file}");
        for line in text.lines() {
            let (node, words) = line.split_once(' ').unwrap();
            for word in words.split_whitespace() {
                let (name, value) = word.split_once('=').unwrap_or(("properties", word));
                let wanted = format!("set node {node} {name} = {value}");
                assert!(printed.lines().any(|line| line == wanted), "{file}: {wanted}\n{printed}");
            }
        }
        assert_eq!(load(&on_windows(&text)), printed, "{file}");
    }
}

#[test]
fn a_node_runs_jobs_under_every_sites_configuration() {
    let cluster = Cluster::up(1, 1);
    let config = cluster.dir().join("n1/mom_priv/config");
    // What stands for the site's server and health check here.
    let server = cluster.read(cluster.dir().join("n1/server_name"));
    let (named_server, head) =
        (Regex::new(r"(\$pbsserver\s+)\S+").unwrap(), Regex::new(r"\bhead\S*").unwrap());
    // The load of the machine that runs the tests must not make the node busy.
    let load = Regex::new(r"(\$(?:max|ideal)_load\s+)").unwrap();
    cluster.write("check", "#!/bin/sh\n");
    let check = cluster.work().join("check").display().to_string();
    for (file, text) in corpus("mom") {
        let text = named_server.replace_all(&text, format!("${{1}}{}", server.trim()));
        let text = load.replace_all(&text, "${1}1000");
        let text = head.replace_all(&text, "localhost").replace("/sbin/health_check.sh", &check);
        for text in [on_windows(&text), text] {
            cluster.kill("n1");
            wait_until("the node to show down", || cluster.sh("pbsnodes -l").ok().contains("down"));
            cluster.write(&config, text);
            cluster.restart("n1");
            assert_eq!(cluster.finish(&cluster.qsub("", "exit 3")), Some(3), "{file}");
        }
    }
}
