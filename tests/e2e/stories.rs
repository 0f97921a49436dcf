//! Failures that Torque and Maui sites reported.

use std::fs;

use torsion_tests::{Cluster, lacks, shared};

fn at_the_fairshare_site(options: &str) -> Option<Cluster> {
    let path = shared("stories/fairshare-site.cfg");
    let is_there = !lacks("the site's maui.cfg in ../shared/stories", path.exists());
    is_there.then(|| Cluster::under(&fs::read_to_string(path).unwrap(), options))
}

/// The NDS and TSK columns of `qstat -a`.
fn nodes_and_cores(cluster: &Cluster, job: &str) -> String {
    cluster.sh(&format!("qstat -a {job} | awk 'END {{ print $6, $7 }}'")).ok()
}

#[test]
fn uneven_parts_start_at_once_on_different_nodes() {
    uneven_parts(Cluster::up(2, 8));
}

#[test]
fn uneven_parts_start_at_once_under_their_sites_settings() {
    at_the_fairshare_site("--nodes 2 --np 8").into_iter().for_each(uneven_parts);
}

fn uneven_parts(cluster: Cluster) {
    cluster.write("filter", "#!/bin/sh\nexec cat\n");
    let setting = format!("SUBMITFILTER {}\n", cluster.work().join("filter").display());
    cluster.write(cluster.dir().join("server/torque.cfg"), setting);
    for small in 1..=8 {
        let job = cluster.qsub(
            &format!("-l nodes=1:ppn=8+1:ppn={small} -o out"),
            "echo $PBS_NP; uniq -c $PBS_NODEFILE",
        );
        assert!(cluster.attribute(&job, "exec_host").is_some(), "not started with the submission");
        assert_eq!(cluster.finish(&job), Some(0));
        assert_eq!(cluster.read("out"), format!("{}\n      8 n1\n      {small} n2\n", 8 + small));
        assert_eq!(nodes_and_cores(&cluster, &job), format!("2 {}", 8 + small));
        let slots = format!(" total_execution_slots={} ", 8 + small);
        assert!(cluster.accounting().last().unwrap().contains(&slots));
    }
    let held = cluster.qsub("-h -l nodes=1:ppn=8+1:ppn=3", "true");
    assert_eq!(nodes_and_cores(&cluster, &held), "2 11");
    assert_eq!(cluster.sh("showq | awk '$3 == \"Hold\" { print $4 }'").ok(), "11");
}

#[test]
fn a_small_part_makes_way_for_the_part_that_needs_its_node() {
    let cluster = Cluster::up(2, 8);
    cluster.qsub_gated("-l nodes=n2:ppn=6", "busy");
    let job = cluster.qsub("-l nodes=1:ppn=2+1:ppn=8", "true");
    assert_eq!(cluster.attribute(&job, "exec_host").unwrap(), "n2/6-7+n1/0-7");
}

#[test]
fn too_few_cores_never_start_a_job_short() {
    too_few_cores(Cluster::up(8, 8));
}

#[test]
fn too_few_cores_never_start_a_job_short_under_their_sites_settings() {
    at_the_fairshare_site("--nodes 8 --np 8").into_iter().for_each(too_few_cores);
}

fn too_few_cores(cluster: Cluster) {
    let busy = cluster.qsub_gated("-l procs=11", "busy");
    let job = cluster.qsub("-l procs=60,pmem=700mb -o all", "echo $PBS_NP; wc -l <$PBS_NODEFILE");
    assert_eq!(cluster.state(&job), "Q");
    let reason = "needs 60 cores with 700mb of memory each, found 53 free";
    assert_eq!(cluster.attribute(&job, "comment").unwrap(), format!("Not Running: {reason}"));
    cluster.admin(&format!("qrun {job}")).fails(2, reason);
    cluster.admin(&format!("qrun -H n7+n8 {job}")).fails(2, "found 16 free");

    let flexible =
        cluster.qsub("-l procs=50-60,walltime=600 -o some", "echo $PBS_NP; wc -l <$PBS_NODEFILE");
    assert_eq!(cluster.finish(&flexible), Some(0));
    assert_eq!(cluster.read("some"), "53\n53\n");
    assert_eq!(cluster.state(&job), "Q");

    cluster.release("busy");
    assert_eq!((cluster.finish(&busy), cluster.finish(&job)), (Some(3), Some(0)));
    assert_eq!(cluster.read("all"), "60\n60\n");
}
