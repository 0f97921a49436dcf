//! What is measured, one workload after another on the same cluster.

use std::{
    fmt,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use nix::unistd::Pid;
use torsion_proto::{
    silence::NodeTimeout,
    wire::batch::{Manage, Object, Setting, change, manage::Verb},
};
use torsion_tests::large::{Heard, LargeCluster, POLICY, job_of_some_shape};

use crate::gauges::{cpu_seconds, growth, megabytes, percentiles, seconds};

const NODES_PER_USER: u32 = 20;
const SAMPLES: usize = 1000;
/// For the samples of one figure.
const TIME_ALLOWED: Duration = Duration::from_secs(10);
/// After an end has been confirmed, for a start that came of the same commit.
const STRAGGLING: Duration = Duration::from_millis(10);
const BETWEEN_ENDS: Duration = Duration::from_millis(3);

#[derive(Debug, Clone, Copy)]
pub struct Size {
    pub nodes: u32,
    pub jobs: u64,
}

pub struct Figure {
    pub name: &'static str,
    pub target: &'static str,
    values: Vec<f64>,
}

fn figure(name: &'static str, target: &'static str, values: impl Into<Vec<f64>>) -> Figure {
    let figure = Figure { name, target, values: values.into() };
    eprintln!("  {name}: {figure}");
    figure
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let decimals = |value: f64| [10.0, 100.0].into_iter().filter(|&most| value < most).count();
        let values = self.values.iter().map(|&value| format!("{value:.*}", decimals(value)));
        f.write_str(&values.collect::<Vec<_>>().join(" / "))
    }
}

type Workload = fn(&LargeCluster) -> Vec<Figure>;

/// With every node busy, and the rest of the queue waiting.
const WORKLOADS: [(&str, Workload); 8] = [
    ("ends", ends),
    ("commands", commands),
    ("pass", pass),
    ("array", array),
    ("listing", listing),
    ("busy", busy),
    ("reconnection", reconnection),
    ("restart", restart),
];

pub fn measure(size: Size, is_wanted: impl Fn(&str) -> bool) -> Vec<Figure> {
    eprintln!("{size:?}");
    let large = LargeCluster::up(1, size.nodes, size.nodes.div_ceil(NODES_PER_USER), POLICY);
    let mut figures = if is_wanted("idle") { idle(&large) } else { Vec::new() };
    figures.extend(fill(&large, size));
    for (_, workload) in WORKLOADS.into_iter().filter(|(name, _)| is_wanted(name)) {
        figures.extend(workload(&large));
    }
    figures
}

fn server(large: &LargeCluster) -> Pid {
    large.cluster.pid_of("server")
}

/// Over the time in which each node sends one heartbeat.
fn percent_of_a_core(large: &LargeCluster) -> f64 {
    let period = NodeTimeout::default().interval();
    100.0 * cpu_seconds(server(large), || thread::sleep(period)) / period.as_secs_f64()
}

fn idle(large: &LargeCluster) -> Vec<Figure> {
    let mom = megabytes(large.cluster.pid_of("n1"), "RssAnon").unwrap();
    vec![
        figure("Server's CPU, idle cluster (% of a core)", "5", [percent_of_a_core(large)]),
        figure("An idle real MOM's own memory (MB)", "10", [mom]),
    ]
}

fn busy(large: &LargeCluster) -> Vec<Figure> {
    vec![figure("Server's CPU, every node busy (% of a core)", "", [percent_of_a_core(large)])]
}

fn fill(large: &LargeCluster, Size { jobs, .. }: Size) -> Vec<Figure> {
    let resident = || megabytes(server(large), "VmRSS").unwrap();
    large.cluster.qmgr("set server scheduling = false");
    let (empty, mut took) = (resident(), 0.0);
    let cpu =
        cpu_seconds(server(large), || took = seconds(|| large.submit(jobs, job_of_some_shape)));
    let per_job = (resident() - empty) * 1024.0 / jobs as f64;

    let (heard, began) = (large.moms.listen(), Instant::now());
    large.cluster.qmgr("set server scheduling = true");
    let mut last = began;
    while let Ok(Heard::Start(_, at)) = heard.recv_timeout(Duration::from_secs(1)) {
        last = at;
    }
    let started = large.moms.running().len() as f64;
    vec![
        figure("Filling the queue (jobs/s)", "", [jobs as f64 / took]),
        figure("Server's CPU for each (µs)", "", [1e6 * cpu / jobs as f64]),
        figure("Server's memory for each (KB)", "1", [per_job]),
        figure("Filling the idle cluster: jobs / s", "", [started, (last - began).as_secs_f64()]),
        figure("Server's memory: with no jobs / with all (MB)", "2,000", [empty, resident()]),
    ]
}

/// Ends one job after another. An end that lets no job start gives no sample.
fn times_to_next_start(large: &LargeCluster) -> Vec<f64> {
    let (heard, began) = (large.moms.listen(), Instant::now());
    let (mut running, mut samples) = (large.moms.running(), Vec::new());
    let mut random = fastrand::Rng::with_seed(1);
    while samples.len() < SAMPLES && began.elapsed() < TIME_ALLOWED && !running.is_empty() {
        // One end may start several jobs, and the later ones must not count for the next.
        while let Ok(Heard::Start(new, _)) = heard.recv_timeout(BETWEEN_ENDS) {
            running.push(new);
        }
        let (run, ended) = (running.swap_remove(random.usize(..running.len())), Instant::now());
        large.moms.end(run);
        let (mut first_start, mut is_stored) = (None, false);
        while !is_stored || first_start.is_none() {
            match heard.recv_timeout(if is_stored { STRAGGLING } else { Duration::from_secs(120) })
            {
                Ok(Heard::Forget(_)) => is_stored = true,
                Ok(Heard::Start(new, at)) => {
                    running.push(new);
                    first_start = first_start.or(Some(at));
                }
                Err(_) if is_stored => break,
                Err(_) => panic!("the end of {run:?} was never confirmed"),
            }
        }
        samples.extend(first_start.map(|at| (at - ended).as_secs_f64()));
    }
    samples
}

fn ends(large: &LargeCluster) -> Vec<Figure> {
    let times = percentiles(times_to_next_start(large), [50, 99]);
    vec![figure("A job's end to the next start: median / 99% (ms)", "10", times)]
}

/// Times each of `lines` in turn, up to `rounds` times. A shell of its own starts them: this
/// process, with a descriptor for each node, would be slow to.
fn time_commands<const N: usize>(
    large: &LargeCluster,
    lines: [&str; N],
    rounds: usize,
) -> [Vec<f64>; N] {
    let timed =
        lines.map(|line| format!("began=$EPOCHREALTIME; {line}; echo $began $EPOCHREALTIME >&3\n"));
    let script = format!(
        "exec 3>&1 >/dev/null\nfor ((i = 0; i < {rounds} && SECONDS < {}; i++)); do\n{}done",
        TIME_ALLOWED.as_secs(),
        timed.concat()
    );
    large.cluster.write("timed.sh", script);
    large.cluster.write("job.sh", "#!/bin/sh\ntrue\n");
    let moments = large.cluster.sh("bash -e timed.sh").ok();
    let moments: Vec<f64> = moments.split_whitespace().map(|at| at.parse().unwrap()).collect();
    std::array::from_fn(|line| {
        moments.chunks(2).skip(line).step_by(N).map(|pair| pair[1] - pair[0]).collect()
    })
}

fn commands(large: &LargeCluster) -> Vec<Figure> {
    let lines = ["qsub -l nodes=1:ppn=8 job.sh", "qstat $((1 + RANDOM % 1000))"];
    let [qsub, qstat] = time_commands(large, lines, SAMPLES);
    vec![
        figure("One qsub: median / 99% (ms)", "10", percentiles(qsub, [50, 99])),
        figure("`qstat ID`: median / 99% (ms)", "10", percentiles(qstat, [50, 99])),
    ]
}

/// A change of the nodes has the scheduler look at everything again, before it is answered.
fn pass(large: &LargeCluster) -> Vec<Figure> {
    let mut client = large.client();
    let times = ["offline", "free"].repeat(10).into_iter().map(|state| {
        let manage = Manage {
            verb: Verb::Set.into(),
            object: Object::Node.into(),
            name: "s1".into(),
            settings: vec![Setting::new("state", state)],
        };
        seconds(|| drop(client.change(change::Kind::Manage(manage)).unwrap()))
    });
    let times = percentiles(times.collect(), [50, 99]);
    vec![figure("A full pass and its commit: median / longest (ms)", "100", times)]
}

fn array(large: &LargeCluster) -> Vec<Figure> {
    let lines = [
        "qsub -l nodes=4:ppn=32 -t 1-1000000 job.sh >id",
        r#"qdel "$(<id)""#,
        "qsub -l nodes=4:ppn=32 job.sh >id",
        r#"qdel "$(<id)""#,
    ];
    let [submit, delete, submit_one, delete_one] =
        time_commands(large, lines, 21).map(|times| percentiles(times, [50])[0]);
    vec![
        figure("qsub: a million tasks / one job (ms)", "the same", [submit, submit_one]),
        figure("qdel: a million tasks / one job (ms)", "the same", [delete, delete_one]),
    ]
}

/// Returns the command's own memory at its highest.
fn list_all(large: &LargeCluster) -> f64 {
    let mut command = large.cluster.shell(&large.cluster.user, "exec qstat");
    let (mut qstat, mut most) = (command.stdout(Stdio::null()).spawn().unwrap(), 0.0);
    while let Some(size) = megabytes(Pid::from_raw(qstat.id() as i32), "RssAnon") {
        most = size.max(most);
        thread::sleep(Duration::from_millis(2));
    }
    assert!(qstat.wait().unwrap().success());
    most
}

fn listing(large: &LargeCluster) -> Vec<Figure> {
    let (mut took, mut own) = (0.0, 0.0);
    let grown = growth(server(large), || took = seconds(|| own = list_all(large)));
    let times = thread::scope(|scope| {
        let ends = scope.spawn(|| times_to_next_start(large));
        while !ends.is_finished() {
            list_all(large);
        }
        percentiles(ends.join().unwrap(), [50, 99])
    });
    vec![
        figure("A full qstat (s)", "", [took]),
        figure("Its memory / the server's growth (MB)", "constant", [own, grown]),
        figure("End to start meanwhile: median / 99% (ms)", "10", times),
    ]
}

/// No job may be lost, or started again, by what `work` does.
fn survive<T>(large: &LargeCluster, work: impl FnOnce() -> T) -> T {
    let before = large.moms.running();
    let outcome = work();
    let after = large.moms.running();
    assert!(before.iter().all(|run| after.binary_search(run).is_ok()), "a job was stopped");
    let server = large.client().describe(Object::Server, "").unwrap().remove(0);
    let counts = server.get("state_count").unwrap();
    let running = counts.split(' ').find_map(|count| count.strip_prefix("Running:")?.parse().ok());
    assert!(running >= Some(before.len()), "{counts}");
    outcome
}

fn reconnection(large: &LargeCluster) -> Vec<Figure> {
    let redial = || {
        large.moms.redial();
        large.moms.await_all();
    };
    let took = survive(large, || seconds(redial));
    vec![figure("All nodes reconnect at once (s)", "survived", [took])]
}

fn restart(large: &LargeCluster) -> Vec<Figure> {
    let times = survive(large, || {
        large.cluster.kill("server");
        let answered = seconds(|| {
            large.restart("server");
            large.client().describe(Object::Server, "").unwrap();
        });
        [answered, answered + seconds(|| large.moms.await_all())]
    });
    let peak = megabytes(server(large), "VmHWM").unwrap();
    vec![
        figure("Restart after SIGKILL: first answer / all nodes back (s)", "5", times),
        figure("That server's memory at its highest (MB)", "2,000", [peak]),
    ]
}
