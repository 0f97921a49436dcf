//! What is measured, the same way for every system.

use std::{
    fs,
    ops::Range,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use torsion_tests::Cluster;

use crate::systems::{Running, Shell, Size, System};

const JOBS: u64 = 2000;
const HELD_JOBS: u64 = 10_000;
const CLIENTS: u64 = 4;
const FARMED_TASKS: u64 = 10_000;
/// About twenty seconds' worth; the figure is a rate.
const FARMED_BY_SLURM: u64 = 1500;
const ONE_NODE: Size = Size { nodes: 1, slots: 512, preempts: false };
const MANY_NODES: Size = Size { nodes: 16, slots: 1, preempts: false };
const ONE_CORE: Size = Size { nodes: 1, slots: 1, preempts: true };

pub struct Figure {
    pub name: &'static str,
    pub more_is_better: bool,
    pub target: Target,
}

pub enum Target {
    TimesSlurm(f64),
    PercentOfBare(f64),
}

const fn figure(name: &'static str, more_is_better: bool, target: Target) -> Figure {
    Figure { name, more_is_better, target }
}

pub const FIGURES: [Figure; 15] = [
    figure("Submit to running, idle cluster (ms)", false, Target::TimesSlurm(100.0)),
    figure("2,000 separate jobs from 4 clients (jobs/s)", true, Target::TimesSlurm(10.0)),
    figure("One array of 2,000 (tasks/s)", true, Target::TimesSlurm(25.0)),
    figure("One client submitting held jobs (ms each)", false, Target::TimesSlurm(2.7)),
    figure("4 clients submitting 10,000 held jobs (jobs/s)", true, Target::TimesSlurm(2.5)),
    figure("Listing those 10,000 (ms)", false, Target::TimesSlurm(4.5)),
    figure("Server memory per queued job (KB)", false, Target::TimesSlurm(3.4)),
    figure("Separate jobs, under a login shell (jobs/s)", true, Target::PercentOfBare(75.0)),
    figure("The array, under a login shell (tasks/s)", true, Target::PercentOfBare(75.0)),
    figure("In a job: `true` on each of 16 nodes (ms)", false, Target::TimesSlurm(2.0)),
    figure("In a job: 10,000 farmed tasks (tasks/s)", true, Target::TimesSlurm(2.0)),
    figure("Preemptor of 3 s: submit to its start (ms)", false, Target::TimesSlurm(10.0)),
    figure("Preemptor of 3 s: its end to the resumption (ms)", false, Target::TimesSlurm(10.0)),
    figure(
        "Preemptor that exits at once: submit to its start (ms)",
        false,
        Target::TimesSlurm(10.0),
    ),
    figure(
        "Preemptor that exits at once: its end to the resumption (ms)",
        false,
        Target::TimesSlurm(10.0),
    ),
];

/// Gives the figures of some consecutive rows, from one fresh cluster.
type Workload = fn(System, &mut Leftovers) -> Vec<Option<f64>>;
type Leftovers = Vec<Arc<Cluster>>;

const WORKLOADS: [(Range<usize>, Workload); 8] = [
    (0..3, running_jobs),
    (3..4, one_client),
    (4..7, held_jobs),
    (7..9, login_shells),
    (9..10, wide_launch),
    (10..11, farm),
    (11..13, |system, leftovers| preemption(system, "sleep 3", leftovers)),
    (13..15, |system, leftovers| preemption(system, "true", leftovers)),
];

/// A value for each of `FIGURES`, or at least for those that are wanted.
pub fn measure(
    system: System,
    is_wanted: impl Fn(&Figure) -> bool,
    leftovers: &mut Leftovers,
) -> Vec<Option<f64>> {
    let values =
        WORKLOADS.map(|(rows, workload)| match FIGURES[rows.clone()].iter().any(&is_wanted) {
            true => workload(system, leftovers),
            false => vec![None; rows.len()],
        });
    values.concat()
}

fn running_jobs(system: System, leftovers: &mut Leftovers) -> Vec<Option<f64>> {
    let running = system.start(ONE_NODE, Shell::Direct, leftovers);
    vec![latency(&running), Some(separate_jobs(&running)), Some(array(&running))]
}

fn one_client(system: System, leftovers: &mut Leftovers) -> Vec<Option<f64>> {
    let running = system.start(ONE_NODE, Shell::Direct, leftovers);
    let submit = || running.as_clients(1, || (0..500).for_each(|_| running.submit_held()));
    vec![Some(1000.0 / rate(500, submit))]
}

fn held_jobs(system: System, leftovers: &mut Leftovers) -> Vec<Option<f64>> {
    let running = system.start(ONE_NODE, Shell::Direct, leftovers);
    let memory_before = running.server_memory();
    let held = rate(HELD_JOBS, || {
        running.as_clients(CLIENTS, || (0..HELD_JOBS / CLIENTS).for_each(|_| running.submit_held()))
    });
    let memory = running
        .server_memory()
        .zip(memory_before)
        .map(|(after, before)| (after - before) / HELD_JOBS as f64);
    let listing = median((0..9).map(|_| {
        millis(|| running.as_clients(1, || assert!(running.list(HELD_JOBS) >= HELD_JOBS)))
    }));
    vec![Some(held), listing, memory]
}

fn login_shells(system: System, leftovers: &mut Leftovers) -> Vec<Option<f64>> {
    let login = (system != System::Slurm).then(|| system.start(ONE_NODE, Shell::Login, leftovers));
    vec![login.as_ref().map(separate_jobs), login.as_ref().map(array)]
}

fn wide_launch(system: System, leftovers: &mut Leftovers) -> Vec<Option<f64>> {
    let running = system.start(MANY_NODES, Shell::Direct, leftovers);
    let seconds = running.time_in_job(&running.launch_everywhere(), 21);
    vec![median(seconds.into_iter().map(|seconds| seconds * 1000.0))]
}

fn farm(system: System, leftovers: &mut Leftovers) -> Vec<Option<f64>> {
    let running = system.start(MANY_NODES, Shell::Direct, leftovers);
    let tasks = if system == System::Slurm { FARMED_BY_SLURM } else { FARMED_TASKS };
    let seconds = running.time_in_job(&running.farm(tasks), 1)[0];
    assert_eq!(fs::metadata(running.progress_file()).unwrap().len(), tasks);
    vec![Some(tasks as f64 / seconds)]
}

/// Slurm pauses between SIGTSTP and SIGSTOP, and resumes no job before that is over. So it matters
/// for how long the preemptor's `work` lasts.
fn preemption(system: System, work: &str, leftovers: &mut Leftovers) -> Vec<Option<f64>> {
    if system == System::None {
        return vec![None, None];
    }
    let running = system.start(ONE_CORE, Shell::Direct, leftovers);
    let note = |moment: &str| format!("echo $EPOCHREALTIME >>{moment}");
    running.submit_to(
        "batch",
        &format!(
            "trap '{}' CONT; {}\nsleep 999 & while kill -0 $!; do wait; done",
            note("resumed"),
            note("victim")
        ),
    );
    running.moment("victim", 0);
    let samples: Vec<_> = (pauses(5).enumerate())
        .map(|(round, pause)| {
            thread::sleep(pause);
            let submitted = running
                .submit_to("urgent", &format!("{}; {work}; {}", note("began"), note("ended")));
            let [began, ended, resumed] =
                ["began", "ended", "resumed"].map(|name| running.moment(name, round));
            [began - submitted, resumed - ended]
        })
        .collect();
    running.delete_all();
    [0, 1].map(|figure| median(samples.iter().map(|sample| sample[figure] * 1000.0))).into()
}

fn latency(running: &Running) -> Option<f64> {
    median(pauses(11).map(|pause| {
        thread::sleep(pause);
        millis(|| {
            until_run(running, 1, Duration::from_micros(20), || {
                running.as_clients(1, || running.submit())
            })
        })
    }))
}

/// To take before each sample, so that the last job has gone. They are spread over a second: Slurm
/// schedules once in each, and with equal pauses every job would come at the worst moment for it.
fn pauses(samples: u32) -> impl Iterator<Item = Duration> {
    (0..samples).map(move |sample| Duration::from_secs(1) * (2 * sample + 1) / (2 * samples))
}

fn separate_jobs(running: &Running) -> f64 {
    let submit =
        || running.as_clients(CLIENTS, || (0..JOBS / CLIENTS).for_each(|_| running.submit()));
    rate(JOBS, || until_run(running, JOBS, Duration::from_millis(2), submit))
}

fn array(running: &Running) -> f64 {
    thread::sleep(Duration::from_millis(200));
    rate(JOBS, || until_run(running, JOBS, Duration::from_millis(2), || running.submit_array(JOBS)))
}

/// Each job appends a byte to one file, so progress is seen without asking the system.
fn until_run(running: &Running, jobs: u64, interval: Duration, submit: impl FnOnce()) {
    let length = || fs::metadata(running.progress_file()).unwrap().len();
    let (goal, began) = (length() + jobs, Instant::now());
    submit();
    while length() < goal {
        assert!(began.elapsed() < Duration::from_secs(600), "{} jobs never ran", goal - length());
        thread::sleep(interval);
    }
}

fn millis(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

fn rate(count: u64, work: impl FnOnce()) -> f64 {
    count as f64 * 1000.0 / millis(work)
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
