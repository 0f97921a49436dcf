//! What is timed. In the names of rows, N is the number of jobs in the queue.

use std::{fmt::Display, thread, time::Duration};

use torsion_proto::wire::batch::{Object, Setting, Submit, Variable, change};
use torsion_tests::{
    large::{LargeCluster, POLICY, job_of_some_shape},
    torsion,
};

use crate::stopwatch::{Row, Stopwatch};

const USERS: u32 = 200;

#[derive(Clone, Copy)]
pub struct Size {
    pub nodes: u32,
    pub jobs: u64,
}

type Group = (&'static str, Option<fn(&mut Stopwatch, Size)>);

/// They share one cluster, in this order; the last has clusters of its own.
pub const GROUPS: [Group; 10] = [
    ("jobs", Some(list_jobs)),
    ("nodes", Some(list_the_rest)),
    ("maui", Some(ask_the_scheduler)),
    ("library", Some(call_the_library)),
    ("changes", Some(change_many)),
    ("arrays", Some(work_on_an_array)),
    ("environments", Some(list_environments)),
    ("history", Some(delete_all_and_look_back)),
    ("dependencies", Some(depend)),
    ("servers", None),
];

pub fn measure(size: Size, is_wanted: impl Fn(&str) -> bool) -> Vec<Row> {
    let mut rows = Vec::new();
    let wanted = GROUPS.iter().filter(|group| is_wanted(group.0));
    let shared: Vec<_> = wanted.filter_map(|group| group.1).collect();
    if !shared.is_empty() {
        let large = cluster(1, size.nodes);
        large.submit(size.jobs, job_of_some_shape);
        let mut watch = Stopwatch::new(&large, 1, &mut rows);
        shared.into_iter().for_each(|group| group(&mut watch, size));
    }
    for servers in [1, 3].into_iter().filter(|_| is_wanted("servers")) {
        let large = cluster(servers, size.nodes / 10);
        run_jobs(&mut Stopwatch::new(&large, servers, &mut rows), servers, size);
    }
    rows
}

/// Its queue `aside` starts no jobs.
fn cluster(servers: u32, nodes: u32) -> LargeCluster {
    let large = LargeCluster::up(servers, nodes, USERS, POLICY);
    large.cluster.qmgr("set server mail_domain = never, keep_completed = 3600");
    large.cluster.qmgr("create queue aside enabled = true");
    large.cluster.write("job.sh", "#!/bin/sh\n");
    large
}

fn list_jobs(watch: &mut Stopwatch, Size { jobs, .. }: Size) {
    watch.look("`true`, for comparison", "true");
    for line in
        ["qstat", "qstat -a", "qstat -ans", "qstat -f", "qstat -x", "qstat --json", "qstat -r"]
    {
        watch.look(&format!("`{line}`"), line);
    }
    watch.look("`qstat -u USER`", &format!("qstat -u {}", watch.large.users[0].name));
    watch.look("`qstat ID`", &format!("qstat {}", jobs - 1));
    watch.look("`qstat -f ID`", &format!("qstat -f {}", jobs - 1));
    watch.look("`qstat` of N/10 ids", &format!("qstat {}", words((0..jobs).step_by(10))));
    watch.look("`qselect`", "qselect");
    watch.look("`qselect -s Q -l walltime.gt.5:00:00`", "qselect -s Q -l walltime.gt.5:00:00");
    watch.look("`qselect -N NAME`", "qselect -N sample-7");
}

fn list_the_rest(watch: &mut Stopwatch, Size { nodes, .. }: Size) {
    for line in
        ["qstat -Q", "qstat -B", "pbsnodes -a", "pbsnodes -x", "pbsnodes --json", "pbsnodes -l"]
    {
        watch.look(&format!("`{line}`"), line);
    }
    watch.look("`qmgr -c 'print server'`", "qmgr -c print\tserver");
    watch.look("`qmgr -c 'print node @default'`", "qmgr -c print\tnode\t@default");
    watch.change(
        "`qmgr`: a property for every node",
        &format!("qmgr -c set\tnode\ts[1-{nodes}]\tproperties+=new"),
    );
    watch.change("`pbsnodes -o` of every node", "pbsnodes -o :new");
    watch.change("`pbsnodes -c` of every node", "pbsnodes -c :new");
}

fn ask_the_scheduler(watch: &mut Stopwatch, _: Size) {
    let waiting = watch.large.cluster.admin("qselect -s Q | tail -n 1").ok();
    for line in [
        "showq",
        "showq -r",
        "showbf",
        "diagnose -p",
        "diagnose -f",
        "diagnose -n",
        "showres",
        "showstats",
    ] {
        watch.look(&format!("`{line}`"), line);
    }
    for command in ["checkjob", "showstart"] {
        watch.look(&format!("`{command}` of the last job"), &format!("{command} {waiting}"));
    }
}

fn call_the_library(watch: &mut Stopwatch, Size { jobs, .. }: Size) {
    let (cluster, project) = (&watch.large.cluster, env!("CARGO_MANIFEST_DIR"));
    let library = torsion().with_file_name("libtorque.so");
    let link = format!("ln -s {} libtorque.so.2", library.display());
    let source = format!("-I {project}/../libtorque/include {project}/benches/commands/calls.c");
    cluster.admin(&format!("{link}; cc -O2 {source} libtorque.so.2 -Wl,-rpath,$PWD -o calls")).ok();
    watch.look("`pbs_statjob`", "./calls jobs");
    watch.look("`pbs_statjob`, only states", "./calls states");
    watch.look("`pbs_selstat` of the running jobs", "./calls running");
    watch.look("`pbs_statnode`", "./calls nodes");
    watch.change("`pbs_submit`, N/100 in a row", &format!("./calls submit {}", jobs / 100));
}

fn change_many(watch: &mut Stopwatch, Size { jobs, .. }: Size) {
    let waiting = watch.large.cluster.admin("qselect -s Q").ok();
    let ids = words(waiting.lines().rev().step_by(5).take(jobs as usize / 10));
    for command in ["qhold", "qrls", "qalter -N other", "qalter -l walltime=600", "qdel"] {
        watch.change(&format!("`{command}` of N/10 ids"), &format!("{command} {ids}"));
    }
}

fn work_on_an_array(watch: &mut Stopwatch, Size { jobs, .. }: Size) {
    let (number, size) = (of_server(watch.large, "next_job_number"), 10 * jobs);
    watch.change("`qsub` of an array of 10N", &format!("qsub -q aside -t 1-{size} job.sh"));
    let on_whole = |command| (format!("`{command}` of it"), format!("{command} {number}[]"));
    for (name, line) in ["qstat", "qstat -f", "qstat -t"].map(on_whole) {
        watch.look(&name, &line);
    }
    for (name, line) in ["qhold", "qrls", "qalter -l walltime=600"].map(on_whole) {
        watch.change(&name, &line);
    }
    for (first, command) in (1..).zip(["qhold", "qalter -N other", "qdel"]) {
        let ids = words((first..size).step_by(100).map(|member| format!("{number}[{member}]")));
        let name = format!("`{command}` of N/10 scattered members");
        watch.change(&name, &format!("{command} {ids}"));
    }
    watch.look("`qstat -t` after that", &format!("qstat -t {number}[]"));
    watch.change("`qdel` of the rest", &format!("qdel {number}[]"));
}

fn list_environments(watch: &mut Stopwatch, Size { jobs, .. }: Size) {
    watch.large.cluster.qmgr("create queue wordy enabled = true");
    watch.large.submit(jobs / 10, |number, user| {
        let mut job = Submit { queue: "wordy".into(), ..job_of_some_shape(number, user) };
        let variable = |n| Variable::new(format!("SETTING_{n}"), format!("/opt/{n:040}/{number}"));
        job.variables.extend((0..100).map(variable));
        job
    });
    for command in ["qstat -f", "qstat --json"] {
        let name = format!("`{command}` of N/10 jobs, each with 100 variables of its own");
        watch.look(&name, &format!("{command} wordy"));
    }
}

fn delete_all_and_look_back(watch: &mut Stopwatch, Size { jobs, .. }: Size) {
    let large = watch.large;
    watch.change_until("`qdel all`", "qdel all", || await_none(large, &["Queued", "Running"]));
    watch.change("`qdel -c`, which moves them to history", "qdel -c");
    watch.look("`qstat -H`", "qstat -H");
    watch.look("`qstat -H -u USER`", &format!("qstat -H -u {}", large.users[0].name));
    watch.look("`qstat -f ID` from history", &format!("qstat -f {}", jobs / 2));
    watch.look("`tracejob ID` from history", "tracejob 0");
}

fn depend(watch: &mut Stopwatch, Size { jobs, .. }: Size) {
    let large = watch.large;
    large.cluster.admin("qdel all").ok();
    await_none(large, &["Running"]);
    large.moms.end_at_once(true);
    let job = |after: Option<&str>| {
        let mut job = job_of_some_shape(0, &large.cluster.admin);
        job.settings.push(match after {
            Some(id) => Setting::new("depend", format!("afterok:{id}")),
            None => Setting::new("Hold_Types", "u"),
        });
        job
    };
    let mut client = large.client();
    let mut submit = |job| client.change(change::Kind::Submit(job)).unwrap().job_id;
    let all_have_ended = || await_none(large, &["Held", "Queued", "Running"]);

    for (command, outcome, share) in [("qdel", "deleted", 10), ("qrls", "run", 50)] {
        let first = submit(job(None));
        watch.work(&format!("A chain of N/{share}: submitted one by one"), || {
            (1..jobs / share).fold(first.clone(), |last, _| submit(job(Some(&last))));
        });
        let name = format!("`{command}` of its first job, until all are {outcome}");
        watch.change_until(&name, &format!("{command} {first}"), all_have_ended);
    }
    large.cluster.qmgr("set server query_other_jobs = true");
    for (command, outcome) in [("qdel", "deleted"), ("qrls", "run")] {
        let first = submit(job(None));
        watch.work("A fan of N/10 on one job: submitted by many users", || {
            large.submit(jobs / 10, |_, _| job(Some(&first)));
        });
        let name = format!("`{command}` of that job, until all are {outcome}");
        watch.change_until(&name, &format!("{command} {first}"), all_have_ended);
    }
}

fn run_jobs(watch: &mut Stopwatch, servers: u32, Size { jobs, .. }: Size) {
    let (large, with) = (watch.large, if servers == 1 { "One server" } else { "Three servers" });
    large.moms.end_at_once(true);
    large.cluster.write("submit.sh", "#!/bin/sh\nfor _ in $(seq $1); do qsub -h job.sh; done\n");
    watch.change(&format!("{with}: N/200 `qsub` in a row"), &format!("./submit.sh {}", jobs / 200));
    watch.work(&format!("{with}: N/10 jobs from many users, submitted and run"), || {
        large.submit(jobs / 10, job_of_some_shape);
        await_none(large, &["Queued", "Running"]);
    });
    watch.look(&format!("{with}: `qstat -f` of those"), "qstat -f");
}

fn words(all: impl Iterator<Item = impl Display>) -> String {
    all.map(|word| word.to_string()).collect::<Vec<_>>().join(" ")
}

fn of_server(large: &LargeCluster, attribute: &str) -> String {
    let found = large.client().describe_only(Object::Server, "", &[attribute]).unwrap();
    found[0].get(attribute).unwrap().into()
}

/// Until no job is in any of these states.
fn await_none(large: &LargeCluster, states: &[&str]) {
    let is_over =
        |counts: String| states.iter().all(|state| counts.contains(&format!("{state}:0 ")));
    while !is_over(of_server(large, "state_count")) {
        thread::sleep(Duration::from_millis(2));
    }
}
