//! qstat and pbsnodes print what Torque prints, to the space.

use torsion_client::{Client, Error};
use torsion_proto::{
    host::ServerHome,
    wire::batch::{ListJobs, reply},
};
use torsion_tests::Cluster;

/// Jobs 0 to 4 are complete, running, queued, held and waiting; 5 is an array.
fn cluster_with_jobs() -> Cluster {
    let cluster = Cluster::up(2, 2);
    cluster.qmgr("set server server_name = head");
    cluster.finish(&cluster.qsub("-N done", "exit 3"));
    cluster.qsub("-N running -l nodes=2:ppn=2,mem=100mb,walltime=30:00", "sleep 600");
    for options in [
        "-N queued -v A=1",
        "-N held -h",
        "-N waiting -a 209901011200",
        "-N a_name_too_long_to_fit -t 1-2",
    ] {
        cluster.qsub(options, "true");
    }
    cluster
}

#[test]
fn the_tables_have_torques_columns() {
    let cluster = cluster_with_jobs();
    let user = format!("{:15.15}", cluster.user.name);
    let expected = [
        "Job ID                    Name             User            Time Use S Queue".into(),
        "------------------------- ---------------- --------------- -------- - -----".into(),
        format!("0.head                     done             {user} 00:00:00 C batch          "),
        format!("1.head                     running          {user} 00:00:00 R batch          "),
        format!("2.head                     queued           {user}        0 Q batch          "),
        format!("3.head                     held             {user}        0 H batch          "),
        format!("4.head                     waiting          {user}        0 W batch          "),
        format!("5[].head                   ...o_long_to_fit {user}        0 Q batch          "),
    ];
    assert_eq!(cluster.sh("qstat").ok(), expected.join("\n"));
    assert_eq!(
        cluster.sh("qstat -a 3 | tail -n 1").ok(),
        format!(
            "3.head                  {user:.11} batch    held                --      1      1       --   01:00:00 H       -- "
        )
    );
    assert_eq!(
        cluster.sh("qstat -Q | tail -n 1; qstat -B | tail -n 1").ok(),
        "batch                0      7   yes   yes     3     1     1     1     0     0 E     1\n\
         head                 0     7     3     1     1     1     0     0     1 Active    "
    );
    let some_unknown = cluster.sh("qstat 2.head 999 3");
    assert_eq!(some_unknown.stdout.lines().skip(2).collect::<Vec<_>>(), expected[4..6]);
    some_unknown.fails(153, "qstat: Unknown Job Id Error 999.head\n");
    cluster.sh("qstat nosuch").fails(172, "qstat: Unknown queue destination nosuch\n");
}

#[test]
fn the_full_listing_has_torques_attributes_in_torques_order() {
    let cluster = cluster_with_jobs();
    assert_eq!(
        cluster.sh("qstat -f 0 | awk '/^    / { print $1 }' | xargs").ok(),
        "Job_Name Job_Owner resources_used.cput resources_used.energy_used resources_used.mem \
         resources_used.vmem resources_used.walltime job_state queue server Checkpoint ctime Error_Path \
         exec_host Hold_Types Join_Path Keep_Files Mail_Points mtime Output_Path Priority qtime Rerunable \
         Resource_List.walltime Resource_List.nodes Resource_List.nodect session_id Variable_List euser \
         egroup queue_type etime exit_status submit_args start_time start_count fault_tolerant comp_time \
         job_radix total_runtime submit_host init_work_dir request_version"
    );
    let (user, work, host) = (&cluster.user, cluster.work(), cluster.sh("uname -n").ok());
    assert_eq!(
        cluster.attribute("2", "Variable_List").unwrap(),
        format!(
            "PBS_O_QUEUE=batch,PBS_O_HOME={},PBS_O_LOGNAME={},PBS_O_PATH={},PBS_O_LANG=C,A=1,\
             PBS_O_WORKDIR={},PBS_O_HOST={host},PBS_O_SERVER=head",
            user.home.display(),
            user.name,
            cluster.sh("echo $PATH").ok(),
            work.display(),
        )
    );
    assert_eq!(
        cluster.attribute("5[2]", "Output_Path").unwrap(),
        format!("{host}:{}/a_name_too_long_to_fit.o5-2", work.display())
    );
    assert!(cluster.sh("qstat -f 2").ok().lines().any(|line| line.starts_with("\tPBS_O_")));
}

#[test]
fn pbsnodes_shows_which_job_has_which_slots() {
    let cluster = cluster_with_jobs();
    assert_eq!(
        cluster.sh("pbsnodes n2 | grep -v ' status = opsys=linux,'").ok(),
        "n2\n     state = job-exclusive\n     power_state = Running\n     np = 2\n     ntype = cluster\n     jobs = 0-1/1.head\n"
    );
    cluster
        .sh("pbsnodes nosuch")
        .fails(1, "pbsnodes: Unknown node  MSG=cannot locate specified node\n");
}

#[test]
fn a_finished_job_leaves_the_listing_but_still_answers_by_id() {
    let cluster = Cluster::up(1, 2);
    cluster.qmgr("set server keep_completed = 0");
    let (job, array) = (cluster.qsub("", "exit 3"), cluster.qsub("-t 1-2", "exit $PBS_ARRAYID"));
    cluster.finish(&job);
    cluster.finish(&array);
    cluster.kill("server");
    cluster.restart("server");
    assert_eq!(cluster.sh("qstat").ok(), "");
    assert_eq!((cluster.finish(&job), cluster.finish("1[2]")), (Some(3), Some(2)));
    assert!(cluster.qsub("", "true").starts_with("2."));
}

#[test]
fn ids_from_memory_from_history_and_of_no_job_keep_their_order() {
    let cluster = Cluster::up(1, 1);
    cluster.sh("for _ in 0 1 2 3 4 5; do echo true | qsub -h; done; qdel 1 2 4").ok();
    cluster.admin("qdel -c").ok();
    let ids = |operands| {
        let line = format!("qstat {operands} 2>&1 | grep -Eo '^[0-9]+|Error [0-9]+' | xargs");
        cluster.sh(&line).ok()
    };
    assert_eq!(ids("4 0 9 1 8 5 2"), "4 0 Error 9 1 Error 8 5 2");
    assert_eq!(ids("2 batch 4"), "2 0 3 5 4");
    assert_eq!(ids("-H 4 batch 9 1 batch"), "4 0 1 2 3 4 5 Error 9 1 0 1 2 3 4 5");
}

#[test]
fn jobs_whose_variables_fill_many_messages_are_each_listed_once_and_whole() {
    let cluster = Cluster::up(1, 1);
    let set = "for n in 1 2 3 4 5 6 7 8; do export V$n=$(printf %0100000d $n); done";
    cluster.sh(&format!("{set}; echo true | qsub -h -V -t 1-25; echo true | qsub -h")).ok();
    cluster.sh("qalter -v V3=new '0[7]'").ok();
    let listing = cluster.sh("qstat -f -1 -t").ok();
    let jobs: Vec<_> = listing.split("Job Id: ").skip(1).collect();
    assert_eq!(jobs.len(), 26);
    for (member, job) in (1..=25).zip(jobs) {
        assert!(job.starts_with(&format!("0[{member}].")) && job.contains("request_version"));
        let third = if member == 7 { ",V3=new," } else { ",V3=000" };
        assert!(job.contains(third) && job.matches(",V3=").count() == 1, "member {member}");
        assert!(job.contains(&format!(",V8={}8,", "0".repeat(99_999))), "member {member}");
    }
}

#[test]
fn a_listing_ends_when_its_reader_leaves() {
    let cluster = Cluster::up(1, 1);
    for _ in 0..20 {
        cluster.qsub("-h -t 1-10000000", "true");
    }
    assert_eq!(cluster.sh("qstat -f -t | head -c 12").ok(), "Job Id: 0[1]");
}

#[test]
fn nodes_that_take_several_pages_are_all_listed_in_order() {
    let cluster = Cluster::up(1, 1);
    cluster.qmgr("create node x[1-700]");
    cluster.qmgr("set node x[240-520] properties = far");
    let names = |line: &str| cluster.sh(&format!("{line} | grep -o '^x[0-9]*'")).ok();
    assert_eq!(names("pbsnodes"), names("seq -f x%g 700"));
    assert_eq!(names("pbsnodes -l :far"), names("seq -f x%g 240 520"));
}

#[test]
fn a_search_comes_in_pages_of_a_given_length() {
    let cluster = Cluster::up(1, 1);
    for options in ["-N Alpha", "-N beta", "-N alphabet -t 1-3", "-A ALPHA", "-N alp"] {
        cluster.qsub(&format!("-h {options}"), "true");
    }
    let mut client = Client::at(ServerHome::new(cluster.dir().join("server")));
    let (mut resume, mut pages) = (None, Vec::new());
    while resume.is_some() || pages.is_empty() {
        let (search, mut ids) = ("alpha BATCH".into(), Vec::new());
        let listing = ListJobs { search, limit: 2, members: true, resume, ..ListJobs::default() };
        let take = |page| -> Result<(), Error> {
            let reply::Kind::Statuses(page) = page else { panic!("{page:?}") };
            for job in page.statuses {
                assert!(job.get("Variable_List").unwrap().contains(",PBS_O_HOST="));
                ids.push(job.name.split('.').next().unwrap().to_owned());
            }
            Ok(())
        };
        resume = client.try_list_jobs(listing, take).unwrap();
        pages.push(ids.join(" "));
    }
    assert_eq!(pages, ["0 2[1]", "2[2] 2[3]", "3"]);
}
