//! What holds under any policy.

use torsion_scheduler::{Candidate, Claim, Policy, Queue, RunLimits};

use crate::scenario::{Scenario, candidate, job};

#[test]
fn a_wide_job_is_passed_only_by_jobs_that_do_not_delay_it() {
    let mut cluster = Scenario::new(2, "");
    let first = cluster.qsub("nodes=1:ppn=8,walltime=100");
    let wide = cluster.qsub("nodes=2:ppn=7,walltime=100");
    let long = cluster.qsub("nodes=1:ppn=2,walltime=101");
    let short = cluster.qsub("nodes=1:ppn=2,walltime=100");
    cluster.qsub("nodes=1,walltime=1000");
    let second_in_the_gap = cluster.qsub("nodes=1,walltime=1000");
    assert_eq!(cluster.schedule(), "1 on n1:8, 4 on n2:2, 5 on n2:1");
    assert_eq!(cluster.why(wide), "needs 2 nodes with 7 cores each, found 0 free");
    assert_eq!(cluster.why(long), "starting now would delay job 2, which is ahead");
    assert_eq!(cluster.why(second_in_the_gap), cluster.why(long));

    cluster.now = 100;
    cluster.finish(first);
    cluster.finish(short);
    assert_eq!(cluster.schedule(), "2 on n1:7+n2:7, 6 on n1:1");
}

#[test]
fn a_job_that_waits_for_an_offline_node_holds_up_no_other() {
    let mut cluster = Scenario::new(2, "");
    cluster.set_node(2, false);
    let wide = cluster.qsub("nodes=2:ppn=8");
    let small = cluster.qsub("nodes=1");
    assert_eq!(cluster.schedule(), "2 on n1:1");
    assert!(cluster.why(wide).ends_with("not down, offline or busy"));

    cluster.finish(small);
    cluster.set_node(2, true);
    assert_eq!(cluster.schedule(), "1 on n1:8+n2:8");
}

#[test]
fn a_user_at_a_limit_holds_up_no_other() {
    let mut cluster = Scenario::new(2, "");
    cluster.scheduler.set_server_limits(RunLimits { max_user_run: Some(2), ..Default::default() });
    let array = cluster.qsub_array("ann", "nodes=1", "1,5-1000000");
    cluster.qsub_as("bob", "nodes=1");
    assert_eq!(cluster.schedule(), "1[1] on n1:1, 1[5] on n1:1, 2 on n1:1");
    assert_eq!(cluster.why(array), "the server's max_user_run allows 2 running");

    cluster.finish_member(array, 1);
    assert_eq!(cluster.schedule(), "1[6] on n1:1");
}

#[test]
fn a_range_of_procs_takes_what_is_free_and_a_number_waits() {
    let mut cluster = Scenario::new(2, "");
    cluster.qsub("procs=3,walltime=100");
    let exact = cluster.qsub("procs=14,walltime=100");
    cluster.qsub("procs=10-14,walltime=100");
    assert_eq!(cluster.schedule(), "1 on n1:3, 3 on n1:5+n2:8");
    assert_eq!(cluster.why(exact), "needs 14 cores, found 0 free");
}

#[test]
fn a_job_with_no_walltime_does_not_pass_one_that_waits_for_another_such_job() {
    for mut cluster in [Scenario::new(2, ""), Scenario::under(2, Policy::default())] {
        cluster.qsub("nodes=1");
        assert_eq!(cluster.schedule(), "1 on n1:1");
        let wide = cluster.qsub("nodes=2:ppn=8");
        cluster.qsub("nodes=1");
        cluster.qsub("nodes=1,walltime=100:00:00");
        assert_eq!(cluster.schedule(), "4 on n1:1");
        assert_eq!(cluster.showstart(wide), None);
    }
}

#[test]
fn an_array_that_is_held_and_released_is_seen_whole_and_runs_whole() {
    let mut cluster = Scenario::under(1, Policy::default());
    let filler = cluster.qsub("procs=8,walltime=10");
    assert_eq!(cluster.schedule(), "1 on n1:8");
    let members = Some("1-50".parse().unwrap());
    let array = Candidate { members: members.clone(), ..candidate("ann", "walltime=10", 0) };
    let number = cluster.submit(array.clone());
    cluster.scheduler.set_candidates(number, None);
    assert_eq!(cluster.scheduler.waiting_jobs(0), []);
    cluster.scheduler.set_candidates(number, Some(array));
    assert_eq!(cluster.scheduler.waiting_jobs(0)[0].members, members);

    cluster.finish(filler);
    let mut ran = Vec::new();
    while let starts @ [_, ..] = cluster.scheduler.plan(0).as_slice() {
        starts.iter().for_each(|start| cluster.scheduler.ended(start.job(), 0));
        ran.extend(starts.iter().filter_map(|start| start.job().index));
    }
    assert!(ran.into_iter().eq(1..=50));
}

#[test]
fn fifty_thousand_jobs_that_cannot_run_hide_no_other() {
    let mut cluster = Scenario::under(2, Policy::default());
    cluster.set_node(2, false);
    for walltime in 1..=50_000 {
        cluster.qsub(&format!("nodes=2:ppn=8,walltime={walltime}"));
        assert_eq!(cluster.schedule(), "");
    }
    cluster.qsub_as("bob", "nodes=1");
    assert_eq!(cluster.schedule(), "50001 on n1:1");
    assert_eq!(cluster.scheduler.waiting_jobs(0).len(), 50_000);
}

#[test]
fn a_claim_from_before_a_restart_counts_like_a_start() {
    let mut cluster = Scenario::new(1, "USERCFG[ann] MAXJOB=1");
    let Candidate { who, wishes, request, .. } = candidate("ann", "procs=6", 0);
    let shares = cluster.scheduler.place_now(&request, &[]).unwrap().shares().to_vec();
    cluster.scheduler.started(
        job(99),
        Claim { who, request, queued: 0, shares, since: 0, until: Some(50), wishes },
    );
    let (anns, bobs) = (cluster.qsub("procs=1"), cluster.qsub_as("bob", "procs=3"));
    assert_eq!(cluster.schedule(), "");
    assert_eq!(cluster.why(anns), "USERCFG[ann] MAXJOB allows 1 running");
    assert_eq!(cluster.showstart(bobs), Some(50));
}

#[test]
fn a_stopped_queue_starts_nothing_until_it_is_started() {
    let mut cluster = Scenario::new(1, "");
    cluster.scheduler.set_queue("batch".into(), Queue::default());
    let number = cluster.qsub("nodes=1");
    assert_eq!(
        (cluster.schedule().as_str(), cluster.why(number).as_str()),
        ("", "queue batch is stopped")
    );
    cluster.scheduler.set_queue("batch".into(), Queue { started: true, ..Queue::default() });
    assert_eq!(cluster.schedule(), "1 on n1:1");
    assert_eq!(cluster.scheduler.next_pass(), None);
}

#[test]
fn members_of_one_array_may_ask_for_different_things() {
    let mut cluster = Scenario::new(1, "");
    let some = |members: &str, resources| Candidate {
        members: Some(members.parse().unwrap()),
        ..candidate("ann", resources, 0)
    };
    cluster
        .scheduler
        .set_candidates(1, [some("1", "ncpus=3"), some("2", "ncpus=4"), some("3-4", "ncpus=3")]);
    assert_eq!(cluster.schedule(), "1[1] on n1:3, 1[2] on n1:4");
    cluster.finish_member(1, 2);
    assert_eq!(cluster.schedule(), "1[3] on n1:3");
    cluster.scheduler.set_candidates(1, None);
    assert_eq!(cluster.scheduler.waiting_jobs(0), []);
}

#[test]
fn a_swapped_place_or_a_users_own_priority_changes_the_order() {
    for (config, place, user_priority, first) in [
        ("", 9, 0, 2),
        ("", 0, -5, 1),
        ("USERPRIOWEIGHT 1\nENABLENEGJOBPRIORITY TRUE", 0, -5, 2),
        ("USERPRIOWEIGHT 1", 9, 5, 2),
        ("USERPRIOWEIGHT 1\nENABLEPOSUSERPRIORITY TRUE", 9, 5, 1),
    ] {
        let mut cluster = Scenario::new(1, config);
        let mut early = Candidate { place, ..candidate("ann", "ncpus=8", 0) };
        early.wishes.user_priority = user_priority;
        cluster.submit(early);
        cluster.qsub("ncpus=8");
        assert_eq!(cluster.schedule(), format!("{first} on n1:8"), "{config}");
    }
}

#[test]
fn chunks_share_nodes_unless_place_says_otherwise() {
    for (resources, hosts, ranks) in [
        ("select=3:ncpus=4:mpiprocs=2", "n1:8+n2:4", Some(vec![4, 2])),
        ("select=1+2:ncpus=8:mpiprocs=4", "n3:1+n1:8+n2:8", Some(vec![1, 4, 4])),
        ("select=3:mem=6gb", "n1:2+n2:1", Some(vec![2, 1])),
        ("select=2,place=scatter", "n1:1+n2:1", Some(vec![1, 1])),
        ("select=2:ncpus=3:host=n3,place=pack", "n3:6", Some(vec![2])),
        ("tasks=tasks=3:lprocs=3", "n1:6+n2:3", None),
        ("nodes=n2+n2", "n2:2", None),
    ] {
        let mut cluster = Scenario::new(3, "");
        cluster.qsub(resources);
        assert_eq!(cluster.schedule(), format!("1 on {hosts}"));
        let shares = cluster.scheduler.running_job(job(1)).unwrap().shares;
        assert_eq!(cluster.scheduler.ranks_on(&resources.parse().unwrap(), &shares), ranks);
    }
    for resources in ["select=1,place=excl", "nodes=1#excl", "tasks=tasks=1:place=node"] {
        let mut cluster = Scenario::new(2, "");
        cluster.qsub(resources);
        cluster.qsub("");
        assert_eq!(cluster.schedule(), "1 on n1:1, 2 on n2:1");
    }
}

#[test]
fn a_job_may_name_its_own_node_sets() {
    let mut cluster =
        Scenario::new(3, "NODECFG[n1] FEATURES=a\nNODECFG[n2] FEATURES=b\nNODECFG[n3] FEATURES=b");
    cluster.qsub("nodes=2,nodeset=ONEOF:FEATURE:a:b");
    cluster.qsub("nodes=2,nodeset=ANYOF:FEATURE:a:b");
    assert_eq!(cluster.schedule(), "1 on n2:1+n3:1, 2 on n1:1+n2:1");
}
