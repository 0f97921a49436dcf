//! What can be learnt of jobs: selections, history, traces and the logs.

use std::{collections::HashMap, fs};

use torsion_tests::{Cluster, wait_until};

#[test]
fn a_selection_finds_finished_jobs_in_history_among_the_listed_ones() {
    let cluster = Cluster::up(1, 1);
    cluster.sh("for n in $(seq 0 299); do qsub -h -z -l walltime=$((n + 1)) </dev/null; done").ok();
    cluster.sh("qdel $(seq 0 299 | grep -v 7)").ok();
    cluster.admin("qdel -c").ok();
    cluster.kill("server");
    cluster.restart("server");
    let select =
        |options: &str| cluster.sh(&format!("qselect {options} | cut -d. -f1 | xargs")).ok();
    assert_eq!(select("-H"), cluster.sh("seq 0 299 | xargs").ok());
    assert_eq!(select("-l walltime.gt.4:40"), "287 297");
    assert_eq!(select("-H -s C -l walltime.ge.297"), "296 298 299");
    assert_eq!(select("-h u -l walltime.le.18 -r y"), "7 17");
    assert_eq!(cluster.finish("0"), Some(271));
}

#[test]
fn a_trace_tells_who_did_what_even_from_history() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("set server keep_completed = 0");
    let job = cluster.qsub("-h", "exit 3");
    cluster.sh("qalter -N new 0").ok();
    cluster.admin("qhold -h o 0").ok();
    let (owner, host) =
        ["Job_Owner", "submit_host"].map(|n| cluster.attribute(&job, n).unwrap()).into();
    let admin = format!("{}@{host}", cluster.admin.name);
    assert_eq!(
        cluster.attribute(&job, "comment").unwrap(),
        format!("Not Running: user hold set by {owner}, operator hold set by {admin}")
    );
    cluster.admin("qrls -h uo 0").ok();
    cluster.finish(&job);
    let trace = cluster.sh("tracejob 0").ok();
    let mut rest = trace.as_str();
    for line in [
        "enqueuing into batch".into(),
        format!("Job Modified at request of {owner}: Job_Name"),
        format!("Holds o set at request of {admin}"),
        format!("Holds uo released at request of {admin}"),
        "Job Run at request of Scheduler".into(),
        "Exit_status=3 resources_used.cput=".into(),
    ] {
        rest = rest.split_once(&line).unwrap_or_else(|| panic!("no {line} in {trace}")).1;
    }
}

#[test]
fn a_blocking_qsub_hears_of_an_arrays_first_failure() {
    let cluster = Cluster::up(1, 2);
    cluster.qmgr("set server keep_completed = 0");
    let status =
        |script| cluster.sh(&format!("echo '{script}' | qsub -t 1-3 -W block=true")).status;
    assert_eq!([status("true"), status("exit $((PBS_ARRAYID / 2 * PBS_ARRAYID))")], [0, 2]);
}

#[test]
fn every_way_of_ending_has_one_record_that_agrees_with_qstat() {
    let cluster = Cluster::up(1, 4);
    cluster.qmgr("set server extra_resc = site, log_events = 511");
    let jobs = [
        cluster.qsub("-N 'a;b' -l site=north", "exit 3"),
        cluster.qsub_gated("", "never"),
        cluster.qsub("-l walltime=1", "sleep 100"),
    ];
    cluster.wait_at("never");
    cluster.sh("qdel -m 'not needed' 1").ok();
    assert_eq!(jobs.each_ref().map(|job| cluster.finish(job)), [3, 271, -11].map(Some));
    assert!(cluster.attribute("1", "comment").unwrap().ends_with(": not needed"));
    assert_eq!(cluster.attribute("0", "Resource_List.site").unwrap(), "north");

    let (log, mut ended) = (cluster.accounting(), Vec::new());
    for line in &log {
        let [kind, job, fields] = line.split(';').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let fields: HashMap<_, _> =
            fields.split_whitespace().map(|field| field.split_once('=').unwrap()).collect();
        assert_eq!(fields["user"], cluster.user.name);
        if kind == "E" {
            let shown = |name| cluster.attribute(job, name).unwrap();
            assert_eq!(fields["Exit_status"], shown("exit_status"));
            for name in ["resources_used.mem", "resources_used.walltime"] {
                assert_eq!(fields[name], shown(name));
            }
            assert_eq!(
                format!("00:00:{:0>2}", fields["resources_used.cput"]),
                shown("resources_used.cput")
            );
            ended.push(job);
        }
    }
    ended.sort();
    assert_eq!(ended, jobs);
    let followed = format!(
        "cut -d';' -f2,6 {}/server/server_logs/2* | cut -c1-16 | sort -u",
        cluster.dir().display()
    );
    let events = "0008;Job Queued \n0008;Job Run at \n0008;Job deleted\n0010;Exit_status";
    wait_until("the server's log", || cluster.admin(&followed).ok() == events);
}

#[test]
fn old_accounting_files_are_removed_only_when_asked() {
    let cluster = Cluster::up(1, 1);
    let directory = cluster.dir().join("server/server_priv/accounting");
    for name in ["20200101", "20200101.gz"] {
        fs::write(directory.join(name), "").unwrap();
    }
    cluster.finish(&cluster.qsub("", "true"));
    assert!(directory.join("20200101").exists());
    cluster.qmgr("set server accounting_keep_days = 30");
    wait_until("the old file to go", || !directory.join("20200101").exists());
    assert!(directory.join("20200101.gz").exists() && cluster.accounting().len() == 3);
}
