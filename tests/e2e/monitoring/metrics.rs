//! What Prometheus is told, and where.

use std::{
    collections::BTreeSet,
    io::Write,
    net::{TcpListener, TcpStream},
};

use torsion_tests::{Cluster, Page, wait_for, wait_until};

use super::get;
use crate::failover::{leader, three_servers};

/// On a loopback address of its own, where no other test can take the port.
fn unused_address() -> String {
    let [a, b, c] = [(); 3].map(|()| fastrand::u8(1..255));
    format!("127.{a}.{b}.{c}:9615")
}

fn scrape(address: &str) -> Option<String> {
    Some(get(address, "/metrics").ok()?.body)
}

fn value(metrics: &str, series: &str) -> Option<f64> {
    metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

fn serve_metrics(cluster: &Cluster) -> String {
    let (address, page) = (unused_address(), Page::read("docs/monitoring.md"));
    cluster.admin(&page.steps_under("Metrics")[0].command.replace("head:9615", &address)).ok();
    address
}

#[test]
fn jobs_nodes_and_what_happens_to_them_are_counted() {
    let policy = "PREEMPTPOLICY SUSPEND\nQOSWEIGHT 1\nQOSCFG[hi] QFLAGS=PREEMPTOR PRIORITY=1000\n\
        QOSCFG[lo] QFLAGS=PREEMPTEE\nCLASSCFG[short] QDEF=hi\nCLASSCFG[batch] QDEF=lo\n";
    let cluster = Cluster::under(policy, "--nodes 2 --np 2");
    let address = serve_metrics(&cluster);
    cluster.qmgr("create queue short queue_type=e, enabled=true, started=true");
    cluster.admin("pbsnodes -o n2").ok();
    cluster.finish(&cluster.qsub("", "exit 1"));
    cluster.qsub("-h -t 1-3", "true");
    cluster.qsub_gated("-l nodes=1:ppn=2", "long");
    cluster.wait_at("long");
    cluster.qsub_gated("-q short -l walltime=10:00", "short");
    cluster.wait_at("short");

    let metrics = scrape(&address).unwrap();
    for (series, count) in [
        ("torsion_leader", 1),
        (r#"torsion_jobs{queue="batch",state="held"}"#, 3),
        (r#"torsion_jobs{queue="batch",state="suspended"}"#, 1),
        (r#"torsion_jobs{queue="batch",state="running"}"#, 0),
        (r#"torsion_jobs{queue="short",state="running"}"#, 1),
        (r#"torsion_nodes{state="partial"}"#, 1),
        (r#"torsion_nodes{state="offline"}"#, 1),
        (r#"torsion_cores{state="used"}"#, 1),
        (r#"torsion_cores{state="unavailable"}"#, 2),
        (r#"torsion_job_wait_seconds_count{queue="batch"}"#, 2),
        (r#"torsion_runs_ended_total{outcome="failed",queue="batch"}"#, 1),
        (r#"torsion_preemptions_total{method="suspend"}"#, 1),
        (r#"torsion_preemptions_total{method="requeue"}"#, 0),
    ] {
        assert_eq!(value(&metrics, series), Some(count.into()), "{series} in\n{metrics}");
    }
    for series in ["torsion_pass_seconds_sum", "torsion_commit_seconds_sum"] {
        assert!(value(&metrics, series) > Some(0.0), "{series} in\n{metrics}");
    }
}

#[test]
fn the_alerts_and_the_manual_name_only_series_that_exist() {
    let cluster = Cluster::up(1, 1);
    let metrics = scrape(&serve_metrics(&cluster)).unwrap();
    let selector = regex_lite::Regex::new(r#"(torsion_\w+)(?:\{(\w+="\w+")\})?"#).unwrap();
    let alerts = include_str!("../../../deploy/prometheus/alerts.yml");
    assert!(selector.captures_iter(alerts).count() > 10);
    for found in selector.captures_iter(alerts) {
        let label = found.get(2).map_or("", |label| label.as_str());
        let is_it =
            |line: &str| line.split(['{', ' ']).next() == Some(&found[1]) && line.contains(label);
        assert!(metrics.lines().any(is_it), "there is no {}", &found[0]);
    }
    let manual = Page::read("docs/monitoring.md").text;
    let named = selector.captures_iter(&manual).map(|found| found.get(1).unwrap().as_str());
    let served = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    assert_eq!(BTreeSet::from_iter(named), BTreeSet::from_iter(served));
}

#[test]
fn the_address_takes_effect_at_once_or_qmgr_says_why_not() {
    let cluster = Cluster::up(1, 1);
    let set =
        |address: &str| cluster.admin(&format!("qmgr -c 'set server metrics_address = {address}'"));
    for bad in
        ["9615", "localhost", "localhost:http", "localhost:0", ":9615", "http://localhost:9615"]
    {
        let outcome = set(bad);
        assert!(outcome.status != 0 && outcome.stderr.contains("HOST:PORT"), "{bad}: {outcome:?}");
    }
    let (first, second) = (serve_metrics(&cluster), unused_address());
    assert_eq!(["/metrics", "/"].map(|path| get(&first, path).unwrap().status), [200, 404]);

    let squatter = TcpListener::bind(&second).unwrap();
    set(&second).fails(0, &format!("cannot serve metrics at {second}: Address already in use"));
    assert_eq!(scrape(&first), None);
    drop(squatter);
    wait_for("the port to be taken over", || scrape(&second));

    cluster.kill("server");
    cluster.restart("server");
    wait_for("the metrics of a new server", || scrape(&second));
    cluster.qmgr("unset server metrics_address");
    assert_eq!(scrape(&second), None);
}

#[test]
fn callers_who_dawdle_shut_no_one_out() {
    let cluster = Cluster::up(1, 1);
    let address = serve_metrics(&cluster);
    let dawdle = |_| {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(b"GET /met").map(|()| stream).unwrap()
    };
    let _dawdlers: Vec<_> = (0..200).map(dawdle).collect();
    assert_eq!(value(&scrape(&address).unwrap(), "torsion_leader"), Some(1.0));
    assert_eq!(cluster.finish(&cluster.qsub("", "true")), Some(0));
}

#[test]
fn each_of_several_servers_says_whether_it_leads() {
    let (cluster, addresses) = (three_servers(1, 1), [(); 3].map(|()| unused_address()));
    cluster.qmgr(&format!("set server metrics_address = \"{}\"", addresses.join(",")));
    // Only a leader tells of nodes.
    let roles = || -> Vec<_> {
        let all = addresses.iter().filter_map(|address| scrape(address));
        all.map(|own| (value(&own, "torsion_leader").unwrap(), own.contains("_nodes"))).collect()
    };
    wait_until("all to answer", || roles() == [(1.0, true), (0.0, false), (0.0, false)]);
    cluster.kill(&leader(&cluster, 2));
    wait_until("a new leader", || roles() == [(1.0, true), (0.0, false)]);
    cluster.qmgr("unset server metrics_address");
    wait_until("all to stop", || roles().is_empty());
}
