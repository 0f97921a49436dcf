//! What becomes of each kind of job.

use std::fs;

use torsion_tests::{Cluster, User, is_root, lacks};

use super::{
    ids, reports, start_scheduling,
    torque::{Array, Job, RUNNING, SERVER, SUBMITTED, Torque, fingerprint},
};

#[test]
fn a_job_keeps_all_that_it_had_in_either_kind_of_file() {
    let cluster = Cluster::up(1, 2);
    let torque = Torque::beside(&cluster);
    // Admins close their queues before a move, and limits change under waiting jobs.
    torque.add_to_dump(
        "set queue main enabled = False\nset queue main max_queuable = 1\n\
         set queue main resources_max.walltime = 00:10:00\n",
    );
    let job = |id| {
        (torque.job(id).held(1))
            .with_script(
                "printf '%s|' \"$LIST\" \"$TEXT\" \"$1\" $PBS_JOBID $PBS_O_HOST $PBS_NP; id -un",
            )
            .with_variable("LIST=a,b,\\c")
            .with_variable("TEXT=<é> &\n\"two\"")
            .with("job_arguments", "'one word'")
            .with("Account_Name", "lab")
            .with("Resource_List.nodes", "1:ppn=2")
            .with("Resource_List.walltime", "02:00:00")
    };
    torque.add(job(10));
    torque.add_binary(job(11));
    torque.add_in_subdirectory(job(12).held(7));
    torque.add_binary_array(&torque.job("13[]"), 4, 2);
    torque.add(torque.job(14).with("Execution_Time", 4_000_000_000u32).in_state(3));
    // Torque gives a queue's default for `nodes` even to a job that asks in another way.
    torque.add(torque.job(15).with("Resource_List.procs", 2).with("Resource_List.nodes?", 1));
    torque.add(
        (torque.job(16).with("request_version", 2))
            .with("req_information.lprocs.0", 2)
            .with("req_information.task_count.0", 1)
            .with("req_information.total_memory.0", "2048kb")
            .with("req_information.memory.0", "2048kb")
            .with("req_information.thread_usage_policy.0", "allowthreads"),
    );
    reports(torque.apply(&cluster), 0, &["7 jobs, besides 0 brought earlier and 0 left behind"]);

    let shown = |job, name| cluster.attribute(job, name).unwrap_or_default();
    let submitted = cluster.admin(&format!("date -d @{SUBMITTED} '+%a %b %e %T %Y'")).ok();
    for job in ["10", "11", "12"] {
        let names = ["Job_Owner", "ctime", "Account_Name", "Resource_List.walltime", "job_state"];
        let owner = format!("{}@login", cluster.user.name);
        assert_eq!(
            names.map(|name| shown(job, name)),
            [&owner, &submitted, "lab", "02:00:00", "H"]
        );
    }
    assert_eq!(["11", "12"].map(|job| shown(job, "Hold_Types")), ["u", "sou"]);
    assert_eq!([shown("13[]", "job_array_request"), shown("14", "job_state")], ["1-4%2", "W"]);
    assert_eq!(
        ["procs", "nodes"].map(|it| cluster.attribute("15", &format!("Resource_List.{it}"))),
        [Some("2".into()), None]
    );
    assert_eq!(shown("16", "Resource_List.tasks"), "tasks=1:lprocs=2:memory=2048kb");

    start_scheduling(&cluster);
    cluster.sh(&format!("qrls 10.{SERVER} 11.old")).ok();
    for job in ["10", "11"] {
        assert_eq!(cluster.finish(job), Some(0));
        let user = &cluster.user.name;
        let wanted = format!("a,b,\\c|<é> &\n\"two\"|one word|{job}.{SERVER}|login|2|{user}\n");
        assert_eq!(cluster.read(format!("work.o{job}")), wanted);
    }
}

#[test]
fn dependencies_hold_whatever_had_become_of_the_jobs_that_they_name() {
    let cluster = Cluster::up(1, 1);
    let torque = Torque::beside(&cluster);
    let job = |id: u32| torque.job(id);
    for job in [
        job(1).ended(0),
        job(2).ended(1),
        job(3).in_state(RUNNING).with("depend", "afterok,beforeok:14.old"),
        // Met.
        job(10).after("afterok:1.SERVER@SERVER,afternotok:2.SERVER,afterany:9.SERVER,after:3"),
        // They cannot be.
        job(11).after("afterok:2.SERVER"),
        job(12).after("afterok:9.SERVER"),
        job(13).after("afterok:1.elsewhere"),
        // Open; the second on a later job, as `beforeok` leaves it.
        job(14).after("afterok:3.SERVER:1.SERVER"),
        job(15).after("afterok:16.SERVER"),
        job(16).after("afterany:14.SERVER,beforeok:15.SERVER"),
        job(17).after("on:1"),
    ] {
        torque.add(job);
    }
    reports(
        torque.apply(&cluster),
        0,
        &[
            "3: it was running, and may have finished",
            "11: afterok:2.old.example.org can no longer be met",
            "12: afterok:9.old.example.org is on a job whose end Torque no longer knows",
            "13: afterok:1.elsewhere is on a job of another server",
        ],
    );
    let comment = cluster.attribute("3", "comment").unwrap();
    assert!(comment.ends_with("torsion migrate, since it was running, and may have finished"));
    start_scheduling(&cluster);
    cluster.finish("10");
    assert_eq!(ids(&cluster, "-s H"), "3 11 12 13 14 15 16 17");
    cluster.sh("qrls 3").ok();
    cluster.finish("15");
    cluster.qsub(&format!("-W depend=beforeok:17.{SERVER}"), "true");
    cluster.finish("17");
    assert_eq!(cluster.read("ran"), "10\n3\n14\n16\n15\n17\n");
}

#[test]
fn a_job_is_held_here_just_when_torque_held_it_for_more_than_its_dependencies() {
    let cluster = Cluster::up(1, 1);
    let torque = Torque::beside(&cluster);
    torque.add(torque.job(1).ended(0));
    torque.add(torque.job(2).held(4).with("depend", "afterok:1"));
    torque.add(torque.job(3).with("depend", "afterok:9,afterokarray:8[]"));
    torque.add(torque.job(4).after("afterok:1"));
    reports(torque.apply(&cluster), 0, &["3 jobs,"]);
    let holds = ["2", "3", "4"].map(|job| cluster.attribute(job, "Hold_Types").unwrap());
    assert_eq!(holds, ["s", "n", "n"]);
}

#[test]
fn members_that_torque_counted_twice_let_no_job_start_ahead_of_the_rest() {
    let cluster = Cluster::up(1, 1);
    let torque = Torque::beside(&cluster);
    let template = torque.job("1[]");
    // Member 1 was deleted.
    let array =
        Array { range: "1-3".into(), total: 3, last_made: 3, failed: 2, ..Array::default() };
    torque.add_array(&template, array);
    torque.add(template.member(2));
    torque.add(template.member(3));
    torque.add(torque.job(2).after("afteranyarray:1[]"));
    reports(torque.apply(&cluster), 0, &["2 jobs,"]);
    assert_eq!(cluster.attribute("2", "depend").unwrap(), format!("afteranyarray:1[].{SERVER}"));
}

#[test]
fn an_array_goes_on_with_the_members_that_have_not_finished() {
    let cluster = Cluster::up(1, 1);
    let torque = Torque::beside(&cluster);
    let template = torque.job("20[]").with("Resource_List.walltime", "00:10:00");
    // Member 1 has gone, and 8 and 9 are still to be made.
    let (range, slot_limit) = ("1-9".into(), Some(3));
    torque.add_array(
        &template,
        Array { range, total: 9, last_made: 7, succeeded: 1, failed: 1, slot_limit },
    );
    torque.add(template.member(2).ended(1));
    torque.add(template.member(3).in_state(RUNNING));
    torque.add(template.member(4).held(1));
    torque.add(template.member(5).with("Resource_List.walltime", "00:20:00"));
    // By the slot limit.
    torque.add(template.member(6).held(16));
    fs::write(torque.add(template.member(7)), "<job><state>").unwrap();
    torque.add(torque.job(21).after("afteranyarray:20[].SERVER"));
    torque.add(torque.job(22).after("afterokarray:20[][5].SERVER"));
    torque.add(torque.job(23).after("afterokarray:20[].SERVER"));
    torque.add(torque.job(24).after("afterok:20[4].SERVER"));
    let doubts = ["20[]: it was running", "20[]: its job file is damaged", "23: afterokarray:20[]"];
    reports(torque.apply(&cluster), 0, &doubts);

    let shown = |job, name| cluster.attribute(job, name).unwrap();
    assert_eq!(shown("20[]", "job_array_request"), "3-9%3");
    let walltimes = ["20[5]", "20[6]"].map(|member| shown(member, "Resource_List.walltime"));
    assert_eq!(walltimes, ["00:20:00", "00:10:00"]);
    assert_eq!(shown("20[6]", "Job_Name"), "work-6");
    start_scheduling(&cluster);
    cluster.finish("22");
    let ran = cluster.read("ran");
    let mut ran: Vec<_> = ran.lines().collect();
    assert_eq!(ran.pop(), Some("22"));
    ran.sort();
    assert_eq!(ran, ["20[5]", "20[6]", "20[8]", "20[9]"]);
    assert!(cluster.work().join("work.o20-9").exists());
    cluster.sh("qrls '20[]'").ok();
    assert_eq!(["21", "24"].map(|job| cluster.finish(job)), [Some(0); 2]);
    assert_eq!(ids(&cluster, "-s H"), "23");
}

#[test]
fn a_job_that_cannot_come_is_named_with_the_cause_and_comes_once_that_is_mended() {
    let cluster = Cluster::up(1, 1);
    let torque = Torque::beside(&cluster);
    let job = |id: u32| torque.job(id);
    let damage = |job: Job, is_binary: bool| {
        let path = if is_binary { torque.add_binary(job) } else { torque.add(job) };
        let whole = fs::read(&path).unwrap();
        fs::write(&path, &whole[..whole.len() - 30]).unwrap();
    };
    damage(job(1), false);
    damage(job(2), true);
    fs::write(torque.add(job(3)), "").unwrap();
    fs::remove_file(torque.add(job(4)).with_extension("SC")).unwrap();
    torque.add(job(5).with("interactive", 40123));
    torque.add(job(6).in_state(RUNNING).with("Rerunable", 0));
    torque.add(job(7).with("euser", "nobody-here\x1b[2J"));
    torque.add(job(8).in_queue("later"));
    torque.add(job(9).after("afterok:8.SERVER"));
    torque.add(job(10).after("afterok:1.SERVER"));
    torque.add(job(11).with("Resource_List.mppwidth", 4));
    torque.add(job(12).with("Resource_List.nodes", 7));
    let interrupted = torque.add(job(13));
    fs::rename(&interrupted, interrupted.with_extension("JC")).unwrap();
    torque.add(torque.job("14[]"));
    let wanted = [
        "14[]: its array's file (.AR) is missing",
        "1.old.example.org.JB: syntax error",
        "2.old.example.org.JB: it is cut short",
        "3.old.example.org.JB: it is empty",
        "4: its script (.SC) is missing",
        "5: it is interactive",
        "6: it was running, and may not be run again",
        "7: its owner, nobody-here\\u{1b}[2J, has no account here",
        "8: cannot locate queue later",
        "9: it waits for job 8, which is left behind",
        "10: afterok:1.old.example.org is on a job that is left behind",
        "11: Resource_List.mppwidth = 4 cannot be honoured",
        "12: cannot locate feasible nodes",
        "4 jobs, besides 0 brought earlier and 10 left behind",
    ];
    let plan = reports(torque.plan(&cluster), 3, &wanted);
    let done = reports(torque.apply(&cluster), 3, &wanted);
    let body = |report: &str| report.trim_end().rsplit_once('\n').unwrap().0.to_owned();
    assert_eq!(body(&plan), body(&done));
    assert_eq!([ids(&cluster, "-s H"), ids(&cluster, "-s Q")], ["10 11", "12 13"]);

    cluster.qmgr("create queue later queue_type = e, started = true");
    reports(torque.apply(&cluster), 3, &["2 jobs, besides 4 brought earlier and 8 left behind"]);
    assert_eq!(cluster.attribute("9", "depend").unwrap(), format!("afterok:8.{SERVER}"));
}

#[test]
fn on_a_cluster_in_use_both_sets_of_jobs_keep_working() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("set server keep_completed = 0");
    let (finished, waiting) = (cluster.qsub("", "true"), cluster.qsub("-h", "true"));
    cluster.finish(&finished);
    let torque = Torque::beside(&cluster);
    torque.add(torque.job(0).held(1));
    torque.add(torque.job(1).after("afterok:0.SERVER"));
    torque.add(torque.job(2).after("afterok:1.SERVER"));
    reports(torque.plan(&cluster), 0, &["0 1: another job here has its number"]);
    let wanted =
        ["0: it is now 500.", "1: it is now 501.", "cannot be renamed", "queue batch stays"];
    reports(torque.apply(&cluster), 0, &wanted);
    reports(torque.apply(&cluster), 0, &["0 jobs, besides 3 brought earlier"]);

    start_scheduling(&cluster);
    cluster.sh("qrls 500").ok();
    assert_eq!(cluster.finish(&format!("2.{SERVER}")), Some(0));
    assert_eq!(cluster.read("ran"), "500\n501\n2\n");
    assert_eq!(cluster.state(&waiting), "H");
}

#[test]
fn only_the_servers_own_user_may_make_jobs_and_only_root_for_others() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::up(1, 1);
    let torque = Torque::beside(&cluster);
    torque.add(torque.job(1));
    cluster.qmgr("set server managers = torsion-bob@*");
    // He cannot see into the home either, so he is taken for one whose server is not set up.
    assert_eq!(cluster.sh_as(&User::bob(), &format!("{} --apply", torque.command())).status, 1);
    assert_eq!(ids(&cluster, ""), "");

    let cluster = Cluster::up_as(User::bob(), 1, 1);
    let torque = Torque::beside(&cluster);
    torque.add(torque.job(1));
    torque.add(torque.job(2).with("euser", "torsion-bob"));
    reports(torque.apply(&cluster), 3, &["1: its owner, torsion-ann, is not served"]);
    assert_eq!(ids(&cluster, ""), "2");
}

#[test]
fn no_damage_to_a_file_keeps_the_other_jobs_from_coming() {
    let cluster = Cluster::unstarted(User::admin());
    let (torque, mut random) = (Torque::beside(&cluster), fastrand::Rng::with_seed(10));
    let (job, array) = (torque.job(0).after("afterany:1"), |id| format!("{id}[]"));
    for id in (2..600).step_by(4) {
        torque.add(job.clone().numbered(id));
        torque.add_binary(job.clone().numbered(id + 1));
        torque.add_binary_array(&torque.job(array(id + 2)), 5, 2);
        let nine = Array { range: "1-9".into(), total: 9, last_made: -1, ..Array::default() };
        torque.add_array(&torque.job(array(id + 3)), nine);
    }
    for (path, _, mut bytes) in fingerprint(&torque.root.join("torque/server_priv")) {
        if path
            .extension()
            .is_some_and(|kind| ["JB", "TA", "AR"].map(Some).contains(&kind.to_str()))
        {
            // Most of a binary file is padding.
            let used: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
            let at = used[random.usize(..used.len())];
            bytes[at] = random.u8(..);
            bytes.truncate(if random.u8(..) < 32 { at } else { usize::MAX });
            fs::write(path, bytes).unwrap();
        }
    }
    torque.add(torque.job(700).with("Resource_List.mppwidth", 700));
    let plan = cluster.torsion(&format!("{} -d new", torque.arguments()));
    reports(plan, 3, &["700: Resource_List.mppwidth = 700 cannot be honoured"]);
}
