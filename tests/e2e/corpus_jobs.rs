//! Job scripts from real sites, on a cluster that is made to fit them.

use std::fs;

use torsion_tests::{Cluster, lacks, shared};

/// With the start of the complaint, and what it must name.
const REFUSED: &[(&str, &str, &str)] = &[
    ("47.pbs", "qsub: 47.pbs:3: ", "-M"),
    ("50.pbs", "qsub: 50.pbs:", "typographic dash"),
    ("53.pbs", "qsub: 53.pbs:4: ", "scratch_ssd"),
    ("55.pbs", "qsub: 55.pbs:5: ", "filesystems"),
    ("59.pbs", "qsub: 59.pbs:6: ", "jobfs"),
];

const QUEUES: &str = "bigmem class course cpa devel express gpu gpu_dgx gpuq high newest normal \
                      open_q pq queue01 service smp sq standard std throughput tier3 workq";

const PROPERTIES: &str = "compute,new,r641,sixcore,nv3,gbe,gpudefault,prepost1,hopper,haswell_reg";

const POLICY: &str = "QOSCFG[std] PRIORITY=1\nSYSCFG QLIST=std\n\
                      NODECFG[DEFAULT] GRES=gpu:2 GRES=fs1:1 GRES=fs2:1\n\
                      NODECFG[node01] PARTITION=cluster01\nNODECFG[node03] PARTITION=cluster01\n\
                      NODECFG[node64] PARTITION=part1\n";

fn fitted_cluster() -> Cluster {
    let cluster = Cluster::up(1, 1);
    let mut setup = String::from("set server scheduling = false\n");
    for queue in QUEUES.split_whitespace() {
        setup += &format!("create queue {queue} queue_type = e, enabled = true\n");
    }
    for number in 1..=360 {
        setup += &format!(
            "create node node{number:02} np = 64, gpus = 2, properties = \"{PROPERTIES}\"\n"
        );
    }
    cluster.write("setup", setup);
    cluster.admin("qmgr <setup").ok();
    let home = cluster.dir().join("server");
    cluster.write(home.join("maui.cfg"), POLICY);
    cluster.write(home.join("server_name"), "head.example.org\n");
    cluster.write(home.join("torque.cfg"), "VALIDATEPATH false\n");
    cluster.kill("server");
    cluster.restart("server");
    cluster.admin("setres -n res1.16 -u ALL -d 1:00:00 ALL");
    cluster
}

#[test]
fn real_scripts_are_accepted_or_get_a_clear_error() {
    let corpus = shared("corpus/jobs");
    if lacks("the scripts in ../shared/corpus", corpus.exists()) {
        return;
    }
    let cluster = fitted_cluster();
    let (group, parent) = (cluster.sh("id -gn").ok(), cluster.qsub("", "true"));
    let mut files: Vec<_> = corpus.read_dir().unwrap().map(|entry| entry.unwrap()).collect();
    files.sort_by_key(|entry| entry.file_name());
    assert!(files.len() >= 59);
    let mut surprises = Vec::new();
    for file in files {
        // Groups and earlier jobs are the host's and the server's to name.
        let script = (fs::read_to_string(file.path()).unwrap())
            .replace("group_list=group1", &format!("group_list={group}"))
            .replace("group_list= group1", &format!("group_list= {group}"))
            .replace("4835131.head", &parent)
            .replace("1889119", "0");
        let name = file.file_name().into_string().unwrap();
        cluster.write(&name, script);
        let outcome = cluster.sh(&format!("qsub {name}"));
        let (complaint, lines) = (&outcome.stderr, outcome.stderr.lines().count());
        let is_right = match REFUSED.iter().find(|(refused, ..)| *refused == name) {
            Some((_, start, cause)) => {
                outcome.status != 0
                    && lines == 1
                    && complaint.starts_with(start)
                    && complaint.contains(cause)
            }
            None => outcome.status == 0 && lines == 0,
        };
        if !is_right {
            surprises.push(format!("{name}: {outcome:?}"));
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
}
