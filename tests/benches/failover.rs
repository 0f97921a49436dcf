//! How long three servers on hosts of their own are out of service when one is lost under load.
//! Needs root. An argument gives the number of held jobs in the queue.

use std::{
    env,
    process::ExitCode,
    time::{Duration, Instant},
};

use torsion_tests::{Load, Site, User, leader_of, wait_until};

const SERVERS: [&str; 3] = ["alpha", "beta", "gamma"];
const ROUNDS: usize = 7;
const LOCK: &str = "/var/spool/torque/server_priv/server.lock";
const GOAL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
enum Loss {
    Stopped,
    Killed,
    CutOff,
    FollowerKilled,
}

const LOSSES: [(Loss, &str); 4] = [
    (Loss::Stopped, "The leader is stopped"),
    (Loss::Killed, "The leader is killed"),
    (Loss::CutOff, "The leader is cut off"),
    (Loss::FollowerKilled, "A follower is killed"),
];

fn main() -> ExitCode {
    let queued: usize = env::args().find_map(|argument| argument.parse().ok()).unwrap_or(10_000);
    let (site, ann) = (Site::with_three_servers(), User::ann());
    let load = Load::new(&site.files);
    site.root("alpha", "qmgr -c 'set node n1 np = 8'").ok();

    println!("| With {queued} jobs queued, in ms | Median | Most |\n|---|---|---|");
    let [leader, follower, _] = roles(&site, 0);
    for (place, host) in [("leader", leader), ("follower", follower)] {
        let (began, count) = (Instant::now(), queued / 2);
        site.sh(host, &ann, &format!("for _ in $(seq {count}); do qsub -h job; done")).ok();
        let each = began.elapsed().as_secs_f64() * 1000.0 / count.max(1) as f64;
        println!("| One qsub after another, on a {place}'s host (mean) | {each:.1} | |");
    }

    let on = |host| {
        let (site, ann) = (&site, &ann);
        move |line: &str| site.sh(host, ann, line)
    };
    let mut longest = Duration::ZERO;
    let jobs = load.during(&[&on("n1"), &on("alpha"), &on("beta"), &on("gamma")], || {
        for (loss, words) in LOSSES {
            let rounds: Vec<_> = (0..ROUNDS).map(|round| lose(&site, &load, loss, round)).collect();
            for (place, what) in ["a qsub is answered", "its job runs"].into_iter().enumerate() {
                let mut times: Vec<_> = rounds.iter().map(|times| times[place]).collect();
                times.sort();
                let [median, most] = [times[ROUNDS / 2], times[ROUNDS - 1]];
                println!(
                    "| {words}, until {what} | {} | {} |",
                    median.as_millis(),
                    most.as_millis()
                );
                longest = longest.max(most);
            }
        }
    });
    let errors = load.lines("errors");
    println!(
        "Meanwhile {jobs} other jobs were acknowledged, and each ran once; {} qsubs failed.",
        errors.len()
    );
    errors.iter().take(10).for_each(|error| println!("{error}"));
    if longest > GOAL {
        println!("Service was away for {longest:.1?}, and the goal is {GOAL:?}.");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// The leader, then its followers, in an order that changes with the round.
fn roles(site: &Site, round: usize) -> [&'static str; 3] {
    let leader = leader_of(2, || site.sh("alpha", &User::ann(), "torsion servers"));
    let mut servers = SERVERS;
    servers.rotate_left(round % SERVERS.len());
    servers.sort_by_key(|&server| server != leader);
    servers
}

/// Returns how long it took until a qsub was answered, and until its job ran.
fn lose(site: &Site, load: &Load, loss: Loss, round: usize) -> [Duration; 2] {
    let [leader, follower, spared] = roles(site, round);
    let lost = if loss == Loss::FollowerKilled { follower } else { leader };
    let mark = site.files.work().join(format!("mark{}.{round}", loss as u8));
    load.await_progress();
    let began = Instant::now();
    match loss {
        Loss::Stopped => site.stop_server(lost),
        Loss::CutOff => site.cut_off(lost),
        _ => drop(site.root(lost, &format!("kill -KILL $(cat {LOCK})")).ok()),
    }
    let job = format!("echo touch {} | qsub -o /dev/null -j oe", mark.display());
    site.sh(spared, &User::ann(), &job).ok();
    let answered = began.elapsed();
    wait_until("the job to run", || mark.exists());
    let ran = began.elapsed();
    match loss {
        Loss::CutOff => site.reconnect(lost),
        _ => drop(site.root(lost, "pbs_server").ok()),
    }
    [answered, ran]
}
