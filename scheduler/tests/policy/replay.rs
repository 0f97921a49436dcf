//! Reading workloads, and the quality of schedules on real ones.

use std::{fs::File, io::read_to_string};

use flate2::read::GzDecoder;
use jiff::tz::TimeZone;
use torsion_scheduler::{
    Policy,
    replay::{RecordedJob, Run, TraceError, Waits, Workload},
};

use crate::{scenario::policy, shared};

fn schedule(workload: &Workload, policy: Policy) -> Vec<String> {
    let runs = workload.replay(policy, TimeZone::UTC, |_| {});
    let row = |(job, run): (&RecordedJob, Run)| {
        format!("{} {}-{} on {}", job.id, run.start, job.end(run), run.cores)
    };
    workload.started(&runs).map(row).collect()
}

#[test]
fn a_trace_is_read_by_the_rules_of_the_format() {
    let trace = "; MaxProcs: 4 (of 8)\r
        1 0 0 100 4 1.5 -1 -1 60 -1 1 7 7 -1 1 -1 -1 -1\r
        2 5 0 10 4 -1 -1 3 -1 -1 1 8 7 -1 1 -1 -1 -1\r
        3 5 0 0 1 -1 -1 1 60 -1 1 7 7 -1 1 -1 -1 -1\r
        4 5 0 10 5 -1 -1 5 60 -1 1 7 7 -1 1 -1 -1 -1\r
        5 5 0 10 -1 -1 -1 -1 60 -1 1 7 7 -1 1 -1 -1 -1";
    let workload = Workload::parse(trace).unwrap();
    assert_eq!(workload.left_out, 3);
    assert_eq!(schedule(&workload, Policy::maui()), ["1 0-60 on 4", "2 60-70 on 3"]);
    assert_eq!(
        schedule(&workload, policy("NODEACCESSPOLICY SINGLETASK\nUSERCFG[7] MAXPROC=3")),
        ["2 5-15 on 3"]
    );

    let summary = workload.summarise(&workload.replay(Policy::maui(), TimeZone::UTC, |_| {}));
    let waits = Waits {
        jobs: 2,
        mean_bounded_slowdown: 3.75,
        mean_wait_seconds: 27.5,
        max_wait_seconds: 55,
    };
    assert_eq!((summary.all, summary.widest_tenth.max_wait_seconds), (waits, 0));
    assert!((summary.utilisation - 270.0 / 280.0).abs() < 1e-9);
}

#[test]
fn a_bad_trace_is_refused_with_the_cause() {
    assert_eq!(Workload::parse("").unwrap_err(), TraceError::NoJobs);
    assert_eq!(Workload::parse("1 0 0 9 1 0 0 1 9").unwrap_err(), TraceError::NoSize);
    assert!(matches!(
        Workload::parse("; MaxProcs: 4\n1 2 x"),
        Err(TraceError::BadLine { line: 2, .. })
    ));
}

#[test]
fn an_accounting_log_is_replayed_on_the_nodes_that_it_names() {
    let log = "01/02/2027 10:00:00;Q;7.h;queue=batch
01/02/2027 10:01:00;E;7.h;user=ann queue=batch etime=1000 start=1000 end=1060 exec_host=a/0-3+b/0-3 Resource_List.nodes=2:ppn=4:fast
01/02/2027 10:09:00;E;8[2].h;user=bob queue=batch qtime=1010 start=1500 end=1520 exec_host=a/1+a/0 Resource_List.procs=2 Resource_List.nodes=1
01/02/2027 10:09:00;E;9.h;user=bob queue=batch qtime=1010 start=0 end=1520";
    let workload = Workload::parse(log).unwrap();
    assert_eq!((workload.cores(), workload.left_out), (8, 1));
    assert_eq!(schedule(&workload, Policy::default()), ["7 1000-1060 on 8", "8[2] 1060-1080 on 2"]);
}

/// Logs of the Parallel Workloads Archive: see docs/scheduling.md for their credits. The EASY
/// figures are those of an independent simulator.
#[test]
fn on_real_traces_easy_is_reproduced_and_the_default_policy_beats_it() {
    let mut gain = 1.0;
    for (name, jobs, slowdown, mean_minutes, worst_hours) in [
        ("kth", 28_467, 92.7, 114.0, 72.8),
        ("ctc", 77_205, 48.8, 232.0, 84.4),
        ("sdsc-blue", 232_536, 37.4, 131.0, 119.1),
    ] {
        let Some(path) = shared(&format!("traces/{name}.swf.gz")) else { return };
        let text = read_to_string(GzDecoder::new(File::open(path).unwrap())).unwrap();
        let workload = Workload::parse(&text).unwrap();
        let waits =
            |policy| workload.summarise(&workload.replay(policy, TimeZone::UTC, |_| {})).all;
        let easy = waits(policy("BACKFILLPOLICY FIRSTFIT\nRESERVATIONDEPTH 1"));
        let ours = waits(Policy::default());
        assert_eq!((easy.jobs, ours.jobs), (jobs, jobs));
        for (found, expected) in [
            (easy.mean_bounded_slowdown, slowdown),
            (easy.mean_wait_seconds / 60.0, mean_minutes),
            (easy.max_wait_seconds as f64 / 3600.0, worst_hours),
        ] {
            assert!((found / expected - 1.0).abs() < 0.03, "{name}: {easy:?}");
        }
        assert!(ours.mean_wait_seconds < easy.mean_wait_seconds, "{name}: {ours:?}");
        assert!(2 * ours.max_wait_seconds <= 3 * easy.max_wait_seconds, "{name}: {ours:?}");
        gain *= (easy.mean_bounded_slowdown / ours.mean_bounded_slowdown).cbrt();
    }
    assert!(gain >= 2.5, "{gain}");
}
