//! pbsdsh, its farm, and pbs_tmrsh.

use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use torsion_tests::{Cluster, Outcome, User, is_root, lacks, number_of, wait_for, wait_until};

/// Prints where it runs, as `NODE.SLOT`.
const WHERE: &str = "sh -c 'echo $PBS_NODENUM.$PBS_VNODENUM'";

/// Submits a script that starts in the work directory.
pub fn submit(cluster: &Cluster, resources: &str, script: &str) -> String {
    cluster.qsub(&format!("-d . -l {resources}"), script)
}

pub fn outcome_of(cluster: &Cluster, job: &str) -> Outcome {
    let status = cluster.finish(job).unwrap();
    let number = number_of(job);
    let [stdout, stderr] = ['o', 'e'].map(|kind| cluster.read(format!("STDIN.{kind}{number}")));
    Outcome { stdout, stderr, status }
}

/// Runs a script on two slots of each of two nodes.
pub fn run(cluster: &Cluster, script: &str) -> Outcome {
    outcome_of(cluster, &submit(cluster, "nodes=2:ppn=2", script))
}

pub fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// Once this many processes have added their pids to the file.
pub fn pids_in(cluster: &Cluster, file: &str, count: usize) -> Vec<Pid> {
    wait_for("tasks to begin", || {
        let text = fs::read_to_string(cluster.work().join(file)).ok()?;
        let pids = Vec::from_iter(text.lines().map(|pid| Pid::from_raw(pid.parse().unwrap())));
        (pids.len() == count).then_some(pids)
    })
}

/// A shell command that adds its pid to `began`, and waits for the file `gate`.
const GATED: &str = "echo $$ >>began; until [ -e gate ]; do sleep 0.05; done";

#[test]
fn pbsdsh_runs_on_the_slots_that_its_flags_choose() {
    let cluster = Cluster::up(2, 2);
    for (flags, places) in [
        ("", "0.0 0.1 1.2 1.3"),
        ("-u", "0.0 1.2"),
        ("-c 3", "0.0 0.1 1.2"),
        ("-n 3", "1.3"),
        ("-u -n 1", "1.2"),
        ("-h $(tail -n 1 $PBS_NODEFILE)", "1.2"),
        ("-h $(tail -n 1 $PBS_NODEFILE)/1", "1.3"),
    ] {
        let output = run(&cluster, &format!("pbsdsh {flags} {WHERE}")).ok();
        assert_eq!(sorted(&output).join(" "), places, "pbsdsh {flags}");
    }
    let alone = "sh -c 'mkdir turn && echo $PBS_VNODENUM && sleep 0.05 && rmdir turn'";
    assert_eq!(run(&cluster, &format!("pbsdsh -s {alone}; echo end")).ok(), "0\n1\n2\n3\nend");
}

#[test]
fn pbsdsh_speaks_as_torques_does_and_fails_when_a_task_does() {
    let cluster = Cluster::up(2, 2);
    let verbose = "pbsdsh(): spawned task 1\n\
                   pbsdsh(): spawn event returned: 1 (1 spawns and 0 obits outstanding)\n\
                   pbsdsh(): sending obit for task 1\n\
                   pbsdsh(): obit event returned: 1 (0 spawns and 1 obits outstanding)\n\
                   pbsdsh(): task 1 exit status 0\n";
    for (arguments, status, errors) in [
        ("-v -n 1 true", 0, verbose),
        ("sh -c 'exit $((PBS_VNODENUM == 2 ? 3 : 0))'", 3, "pbsdsh(): task 2 exit status 3\n"),
        ("-n 3 sh -c 'kill $$'", 143, "pbsdsh(): task 3 exit status 271\n"),
        (
            "-n 2 /nosuch",
            254,
            "PBS: /nosuch: No such file or directory\npbsdsh(): task 2 exit status 254\n",
        ),
        ("-n 9 true", 1, "pbsdsh(): only 4 nodes available\n"),
        ("-u -c 3 true", 1, "pbsdsh(): only 2 nodes available\n"),
        ("-h nosuch true", 1, "pbsdsh(): nosuch not found\n"),
    ] {
        let outcome = run(&cluster, &format!("pbsdsh {arguments}"));
        assert_eq!((outcome.status, outcome.stderr.as_str()), (status, errors), "{arguments}");
    }
    cluster.sh("pbsdsh hostname").fails(1, "pbsdsh(): not executing under PBS\n");
    cluster.sh("pbsdsh").fails(1, "pbsdsh(): must specify a program\nUsage: pbsdsh [-c copies]");
    cluster.sh("pbsdsh -c 1 -n 1 true").fails(1, "cannot be used with");
}

#[test]
fn pbsdsh_passes_on_only_the_variables_that_it_is_told_to() {
    let script = "export A=1 B=2\n\
                  for flags in '' '-e A,C=3' -E '-E -e B=4'; do\n\
                  pbsdsh -n 2 $flags sh -c 'echo $A,$B,$C,$PBS_NODENUM'; done";
    assert_eq!(run(&Cluster::up(2, 2), script).ok(), ",,,1\n1,,3,1\n1,2,,1\n1,4,,1");
}

#[test]
fn with_o_output_comes_through_pbsdsh_whole_and_in_whole_lines() {
    let cluster = Cluster::up(2, 2);
    let task = "sh -c 'seq -f $PBS_VNODENUM:%g 100000; printf oops >&2'";
    assert_eq!(run(&cluster, &format!("pbsdsh -o {task} >out 2>err")).ok(), "");
    assert_eq!(cluster.read("err"), "oops".repeat(4));
    let mut counts = [0; 4];
    for line in cluster.read("out").lines() {
        let (slot, number) = line.split_once(':').unwrap();
        let count = &mut counts[slot.parse::<usize>().unwrap()];
        *count += 1;
        assert_eq!(number, count.to_string());
    }
    assert_eq!(counts, [100_000; 4]);
    assert_eq!(run(&cluster, "pbsdsh -o yes 2>/dev/null | head -n 1").ok(), "y");
}

#[test]
fn a_job_with_more_slots_than_pbsdsh_opens_connections_gets_a_task_on_each() {
    let cluster = Cluster::up(2, 150);
    let script = "pbsdsh printenv PBS_VNODENUM; pbsdsh -o printenv PBS_VNODENUM";
    let output = outcome_of(&cluster, &submit(&cluster, "nodes=2:ppn=150", script)).ok();
    let expected: String = (0..600).map(|line| format!("{}\n", line / 2)).collect();
    assert_eq!(sorted(&output), sorted(&expected));
}

#[test]
fn pbsdsh_passes_signals_on_but_not_those_that_it_ignores() {
    let cluster = Cluster::up(2, 2);
    cluster.write("task", format!("trap 'echo $$ >>poked' USR1; trap 'exit 7' TERM; {GATED}"));
    let script = "nohup pbsdsh sh task 2>messages & echo $! >pbsdsh; wait $!";
    let job = submit(&cluster, "nodes=2:ppn=2", script);
    pids_in(&cluster, "began", 4);
    let pbsdsh = pids_in(&cluster, "pbsdsh", 1)[0];
    kill(pbsdsh, Signal::SIGHUP).unwrap();
    kill(pbsdsh, Signal::SIGUSR1).unwrap();
    pids_in(&cluster, "poked", 4);
    kill(pbsdsh, Signal::SIGTERM).unwrap();
    assert_eq!(cluster.finish(&job), Some(7));
    let messages = cluster.read("messages");
    let counts =
        [" signal 15\n", " exit status 7\n", "\n"].map(|end| messages.matches(end).count());
    assert_eq!(counts, [4, 4, 8], "{messages}");
}

#[test]
fn pbsdsh_and_a_farm_ride_through_a_restart_of_every_mom() {
    let cluster = Cluster::up(2, 2);
    cluster.write("task", format!("{GATED}; echo $1"));
    cluster.write("list", "sh task farmed\n".repeat(6));
    let script = "pbsdsh -u sh task plain & pbsdsh -u -o sh task captured >out &\n\
                  pbsdsh --tasks list; wait; cat out";
    let job = submit(&cluster, "nodes=2:ppn=2", script);
    let tasks = pids_in(&cluster, "began", 8);
    ["n1", "n2"].into_iter().for_each(|node| cluster.kill(node));
    cluster.release("gate");
    wait_until("the tasks to end", || !tasks.iter().copied().any(Cluster::is_alive));
    ["n1", "n2"].into_iter().for_each(|node| cluster.restart(node));
    let expected = [["captured"; 2].as_slice(), &["farmed"; 6], &["plain"; 2]].concat();
    assert_eq!(sorted(&outcome_of(&cluster, &job).ok()), expected);
}

#[test]
fn tasks_have_the_owners_user_and_all_of_the_owners_groups() {
    let cluster = Cluster::up(1, 2);
    let output = outcome_of(&cluster, &submit(&cluster, "nodes=1:ppn=2", "pbsdsh id")).ok();
    let id = cluster.admin(&format!("id {}", cluster.user.name)).ok();
    assert_eq!(sorted(&output), [&id, &id]);
    assert!(!is_root() || id.contains(User::PROJECT));
}

#[test]
fn workers_that_ignore_sigterm_are_gone_before_the_next_job_has_their_cores() {
    let cluster = Cluster::up(2, 2);
    let script = format!("pbsdsh sh -c 'trap \"\" TERM; {GATED}'");
    let job = submit(&cluster, "nodes=2:ppn=2,walltime=5", &script);
    let look = "for pid in $(cat began); do [ ! -e /proc/$pid ] || echo $pid is left; done";
    let next = [(); 2].map(|()| submit(&cluster, "nodes=1:ppn=2", look));
    assert_eq!(cluster.finish(&job), Some(-11));
    assert_eq!(cluster.read("began").lines().count(), 4);
    assert_eq!(next.map(|job| outcome_of(&cluster, &job).ok()), ["", ""]);
}

#[test]
fn a_process_outside_the_job_is_refused_even_with_the_jobs_variables() {
    if lacks("root", is_root()) {
        return;
    }
    let cluster = Cluster::up(1, 1);
    let script = format!("umask 022; export -p | grep ' PBS_' >variables; {GATED}");
    let job = submit(&cluster, "nodes=1", &script);
    pids_in(&cluster, "began", 1);
    for user in [User::ann(), User::bob()] {
        cluster.sh_as(&user, ". ./variables; pbsdsh touch ran").fails(1, "pbsdsh(): ");
    }
    cluster.release("gate");
    assert_eq!(cluster.finish(&job), Some(0));
    assert!(!cluster.work().join("ran").exists());
}

#[test]
fn a_farm_keeps_every_slot_busy_and_runs_each_command_once() {
    let cluster = Cluster::up(2, 2);
    let gated = format!("{GATED}; echo $PBS_VNODENUM >>slots\n").repeat(4);
    let numbers: String = (0..500).map(|number| format!("{number}\n")).collect();
    let echoes: String = numbers.lines().map(|number| format!("echo {number}\n")).collect();
    cluster.write("list", gated + &echoes);
    let job = submit(&cluster, "nodes=2:ppn=2", "pbsdsh --tasks - <list");
    pids_in(&cluster, "began", 4);
    assert_eq!(cluster.read("STDIN.o0"), "");
    cluster.release("gate");
    assert_eq!(sorted(&outcome_of(&cluster, &job).ok()), sorted(&numbers));
    assert_eq!(sorted(&cluster.read("slots")), ["0", "1", "2", "3"]);
}

#[test]
fn a_farm_takes_a_list_as_people_save_it_and_names_the_commands_that_fail() {
    let cluster = Cluster::up(1, 1);
    let list = "\u{feff}echo $WORD in ${PWD##*/}\r\n\r\n  # a comment\r\nexit 3\r\necho '#' kept\r\nkill $$";
    cluster.write("list", list);
    let farm = |script| outcome_of(&cluster, &submit(&cluster, "nodes=1", script));
    let expected = Outcome {
        stdout: "here in sub\n# kept\n".into(),
        stderr: "pbsdsh(): ../list:4: exit status 3 on n1: exit 3\n\
                 pbsdsh(): ../list:6: exit status 271 on n1: kill $$\n\
                 pbsdsh(): 2 of 4 commands succeeded, 2 failed\n"
            .into(),
        status: 1,
    };
    assert_eq!(farm("mkdir sub; cd sub; WORD=here pbsdsh --tasks ../list"), expected);
    assert_eq!(farm("pbsdsh --tasks /dev/null").ok(), "");
    farm("echo 'echo true | pbsdsh --tasks -' | pbsdsh --tasks -").fails(1, "a farm of its own");
    farm("pbsdsh --tasks nosuch").fails(1, "pbsdsh(): nosuch: No such file or directory");
    farm(r"printf 'true\nl\0s\0' | pbsdsh --tasks -").fails(1, "stdin: line 2 has a NUL byte");
}

#[test]
fn a_signal_cancels_what_a_farm_has_not_started() {
    let cluster = Cluster::up(2, 1);
    // So many that the cancellation is there long before they could all have run.
    cluster.write("list", format!("{GATED}\n").repeat(2) + &"sleep 1\n".repeat(1000));
    let job = submit(&cluster, "nodes=2", "pbsdsh --tasks list & echo $! >pbsdsh; wait $!");
    pids_in(&cluster, "began", 2);
    kill(pids_in(&cluster, "pbsdsh", 1)[0], Signal::SIGTERM).unwrap();
    wait_until("pbsdsh to notice", || cluster.read("STDIN.e0").contains("starting no more"));
    cluster.release("gate");
    outcome_of(&cluster, &job).fails(143, " not run\n");
}

#[test]
fn pbs_tmrsh_stands_in_for_rsh() {
    let cluster = Cluster::up(2, 2);
    let script = "sister=$(tail -n 1 $PBS_NODEFILE); export WORD=passed\n\
                  echo got $(pbs_tmrsh -x -l nobody $sister -n echo '$PBS_NODENUM' '$WORD;' echo two)\n\
                  pbs_tmrsh $sister.example.org pbs_tmrsh localhost printenv PBS_NODENUM\n\
                  pbs_tmrsh localhost printenv PBS_NODENUM\n\
                  pbs_tmrsh $sister 'echo oops >&2; exit 9'";
    let (stdout, stderr) = ("got 1 passed two\n1\n0\n".into(), "oops\n".into());
    assert_eq!(run(&cluster, script), Outcome { stdout, stderr, status: 9 });
    run(&cluster, "pbs_tmrsh n3 true").fails(255, "pbs_tmrsh: n3 is not one of this job's nodes");
    cluster.sh("pbs_tmrsh n1 true").fails(255, "not executing under PBS");
    cluster.sh("pbs_tmrsh n1").fails(255, "Usage: pbs_tmrsh");
}
