//! `--json` on Torque's commands.

use serde_json::{Value, json};
use torsion_tests::Cluster;

#[track_caller]
fn parsed(cluster: &Cluster, line: &str) -> Value {
    serde_json::from_str(&cluster.sh(line).ok()).unwrap()
}

#[track_caller]
fn keys(cluster: &Cluster, line: &str, key: &str) -> Vec<String> {
    parsed(cluster, line)[key].as_object().unwrap().keys().cloned().collect()
}

#[test]
fn variables_come_back_as_the_very_strings_that_were_passed() {
    let cluster = Cluster::up(1, 1);
    let values = [
        ("CODE", "007"),
        ("FLAG", "true"),
        ("EMPTY", ""),
        ("PATHS", "C:\\new\\table\t\"é\",X=1\\,\u{1b}"),
        ("BASH_FUNC_greet%%", "() {  if true; then\n echo \"hi, $1\";\n fi\n}"),
    ];
    let mut qsub = cluster.user.command(cluster.dir().join("bin/qsub"));
    qsub.args(["-h", "-V", "-N", "007"]).envs(values).current_dir(cluster.work());
    let job = torsion_tests::Outcome::of(&mut qsub).ok();
    let other = cluster.qsub("-h", "true");
    for line in ["qstat --json", "qstat -f -F json", "qstat -F JSON -f 0 1"] {
        let jobs = &parsed(&cluster, line)["Jobs"];
        assert_eq!(jobs[&other]["Job_Id"], other.as_str());
        assert_eq!(jobs[&job]["Job_Name"], "007");
        let variables = &jobs[&job]["Variable_List"];
        values.iter().for_each(|(name, value)| assert_eq!(variables[name], *value, "{name}"));
        assert_eq!(variables["PBS_O_WORKDIR"], cluster.work().to_str().unwrap());
        assert_eq!(variables["PBS_O_QUEUE"], "batch");
    }
}

#[test]
fn every_filter_applies_and_every_document_is_whole() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("set server server_name = head");
    assert_eq!(parsed(&cluster, "qstat --json"), json!({"Jobs": {}}));
    assert_eq!(parsed(&cluster, "qselect --json"), json!({"Jobs": []}));
    cluster.finish(&cluster.qsub("", "exit 3"));
    cluster.qsub_gated("-l mem=10mb", "gate");
    cluster.qsub("-t 1-2", "true");
    for (filter, ids) in [
        ("", &["0.head", "1.head", "2[].head"][..]),
        ("-r -n", &["1.head"]),
        ("-i -t", &["2[1].head", "2[2].head"]),
        ("-c batch", &["1.head", "2[].head"]),
        ("-u nobody", &[]),
    ] {
        assert_eq!(keys(&cluster, &format!("qstat --json {filter}"), "Jobs"), ids, "{filter}");
    }
    assert_eq!(cluster.sh("qstat --json 1 1.head batch | grep -c '^\"1.head'").ok(), "1");
    assert_eq!(
        parsed(&cluster, "qselect -s Q -F json"),
        json!({"Jobs": ["2[1].head", "2[2].head"]})
    );

    let some_unknown = cluster.sh("qstat --json 0 99 1");
    let jobs = &serde_json::from_str::<Value>(&some_unknown.stdout).unwrap()["Jobs"];
    some_unknown.fails(153, "Unknown Job Id Error 99.head");
    assert_eq!(
        (&jobs["0.head"]["exit_status"], &jobs["0.head"]["Rerunable"]),
        (&json!(3), &json!(true))
    );
    assert!(jobs["0.head"]["ctime"].is_i64());
    assert_eq!(jobs["1.head"]["Resource_List"]["mem"], "10mb");

    let events = &parsed(&cluster, "tracejob --json -a 0")["Jobs"]["0.head"];
    let last = events.as_array().unwrap().last().unwrap();
    assert!(last["text"].as_str().unwrap().starts_with("Exit_status=3") && last["time"].is_i64());
}

#[test]
fn a_listing_of_many_pages_is_one_document() {
    let cluster = Cluster::up(1, 1);
    cluster.qsub("-h -t 1-1500", "true");
    assert_eq!(keys(&cluster, "qstat -t --json", "Jobs").len(), 1500);
}

#[test]
fn queues_nodes_and_the_server_have_typed_attributes() {
    let cluster = Cluster::up(2, 4);
    cluster.qmgr("set server server_name = head; set node n2 properties = big,fast");
    cluster.admin("pbsnodes -o -N '\"7\"' n2").ok();
    for line in ["qstat -Q --json", "qstat -q -F json batch", "qmgr --json -c 'list queue batch'"] {
        let queue = &parsed(&cluster, line)["Queue"]["batch"];
        assert_eq!((&queue["enabled"], &queue["total_jobs"]), (&json!(true), &json!(0)), "{line}");
        assert_eq!(queue["resources_default"]["walltime"], "01:00:00");
    }
    assert_eq!(parsed(&cluster, "qstat -Bf --json")["Server"]["head"]["default_queue"], "batch");
    assert_eq!(keys(&cluster, "pbsnodes -a -F json", "nodes"), ["n1", "n2"]);
    assert_eq!(keys(&cluster, "pbsnodes -l free --json", "nodes"), ["n1"]);
    let node = &parsed(&cluster, "pbsnodes --json :big")["nodes"]["n2"];
    assert_eq!(
        json!([node["name"], node["np"], node["state"], node["properties"], node["note"]]),
        json!(["n2", 4, ["offline"], ["big", "fast"], "\"7\""])
    );
}
