//! Many jobs through real daemons, one of which is killed every few seconds. `docs/store.md` says
//! what is checked at the end.

mod audit;
mod helpers;
mod leaks;
mod work;

use std::{
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use clap::Parser;
use torsion_tests::{Cluster, User};

const NODES: u32 = 4;
const SLOTS: u32 = 4;
const SUBMITTERS: usize = 2;
/// With no job ending for this long, the rest never will.
const STALL: Duration = Duration::from_secs(180);

#[derive(Parser)]
struct Options {
    /// Each member of an array counts
    #[arg(long, default_value_t = 100_000)]
    jobs: usize,
    #[arg(long, default_value_t = 1)]
    servers: u32,
    /// The mean time from one kill to the next
    #[arg(long, value_name = "SECONDS", default_value_t = 3)]
    kill_every: u64,
    /// For the mix of jobs and the order of kills
    #[arg(long, default_value_t = fastrand::u64(..1 << 32))]
    seed: u64,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let Options { jobs, servers, kill_every, seed, .. } = Options::parse();
    let cluster = Cluster::unstarted(User::admin());
    let nodes: Vec<_> = (1..=NODES).map(|number| format!("n{number}")).collect();
    let watch = leaks::Watch::new(&cluster, &nodes);
    let several = if servers > 1 { format!("--servers {servers}") } else { String::new() };
    cluster.start(&format!("--nodes {NODES} --np {SLOTS} {several}"));
    cluster.qmgr("set server keep_completed = 5");
    let servers =
        (1..=servers).map(|n| if n == 1 { "server".into() } else { format!("server{n}") });
    let servers: Vec<String> = servers.collect();
    work::prepare(&cluster, &nodes);
    println!("seed {seed}");

    let (began, mut rng) = (Instant::now(), fastrand::Rng::with_seed(seed));
    let mut submitted = work::submit(&cluster, 100, rng.fork());
    wait_for_the_end(&cluster, || true, || {});
    let fresh = watch.footprint();
    let (mut kills, mut struck) = ([0; 3], Vec::new());
    thread::scope(|scope| {
        let share = jobs.saturating_sub(submitted.len()).div_ceil(SUBMITTERS);
        let (cluster, rngs) = (&cluster, [(); SUBMITTERS].map(|()| rng.fork()));
        let submitters = rngs.map(|rng| scope.spawn(move || work::submit(cluster, share, rng)));
        let is_submitted = || submitters.iter().all(|submitter| submitter.is_finished());
        wait_for_the_end(cluster, is_submitted, || {
            thread::sleep(Duration::from_millis(rng.u64(..=2000 * kill_every)));
            let kind = rng.choice([0, 0, 1, 1, 2]).unwrap();
            if let Some(daemon) = [&servers, &nodes].get(kind).and_then(|all| rng.choice(*all)) {
                cluster.kill(daemon);
                thread::sleep(Duration::from_millis(rng.u64(..300)));
                cluster.restart(daemon);
            } else {
                struck.extend(helpers::kill_one(cluster, &mut rng));
            }
            kills[kind] += 1;
        });
        submitted.extend(submitters.into_iter().flat_map(|submitter| submitter.join().unwrap()));
    });
    // So that no daemon is spared a leak by having just started.
    submitted.extend(work::submit(&cluster, jobs / 20, rng.fork()));
    wait_for_the_end(&cluster, || true, || {});
    let ([of_servers, of_moms, of_helpers], count) = (kills, submitted.len());
    println!(
        "{count} jobs in {:.0?}, with {of_servers} kills of a server, {of_moms} of a MOM and \
         {of_helpers} of a shepherd or another helper",
        began.elapsed(),
    );

    let mut faults = audit::jobs(&cluster, &nodes, &submitted, &struck);
    faults.extend(watch.growth_since(fresh));
    cluster.down().ok();
    faults.extend(watch.remains());
    let log_of =
        |it| cluster.admin(&format!("cat {:?}/server_priv/accounting/*", cluster.dir().join(it)));
    let mut logs = servers.iter().map(|server| log_of(server).ok());
    if logs.next().is_some_and(|first| logs.any(|other| other != first)) {
        faults.push("the servers' accounting logs differ".into());
    }
    for home in servers.iter().map(|server| cluster.dir().join(server)) {
        let check = cluster.torsion(&format!("store check -d {}", home.display()));
        faults.extend((check.status != 0).then_some(check.stderr));
    }
    if faults.is_empty() {
        println!("every job is accounted for once, and nothing has leaked");
        return ExitCode::SUCCESS;
    }
    faults.iter().take(50).for_each(|fault| println!("{fault}"));
    println!(
        "{} faults; the cluster's files are kept in {}",
        faults.len(),
        cluster.dir().display()
    );
    std::mem::forget(cluster);
    ExitCode::FAILURE
}

/// Returns once no job is left, or once none has run for a long time.
fn wait_for_the_end(
    cluster: &Cluster,
    is_submitted: impl Fn() -> bool,
    mut meanwhile: impl FnMut(),
) {
    let (mut progress, mut since) = (0, Instant::now());
    while since.elapsed() < STALL {
        if is_submitted() && cluster.admin("qselect -s EHQRSTW").ok().is_empty() {
            return;
        }
        meanwhile();
        thread::sleep(Duration::from_millis(200));
        let length = cluster.work().join(work::RUNS).metadata().map_or(0, |file| file.len());
        if std::mem::replace(&mut progress, length) != length {
            since = Instant::now();
        }
    }
}
