//! How long three servers on hosts of their own are out of service when the leader is lost.
//! Needs root. An argument gives the number of held jobs in the queue.

use std::{env, time::Instant};

use torsion_tests::{Site, User, leader_of, wait_until};

const ROUNDS: usize = 7;
const LOCK: &str = "/var/spool/torque/server_priv/server.lock";

fn main() {
    let queued: usize = env::args().find_map(|argument| argument.parse().ok()).unwrap_or(10_000);
    let (site, ann) = (Site::with_three_servers(), User::ann());
    site.files.write("job", "true");
    let leader = || leader_of(2, || site.sh("alpha", &ann, "torsion servers"));
    let other_than = |host: &str| if host == "beta" { "gamma" } else { "beta" };

    println!("| With {queued} jobs queued, in ms | Median | Most |\n|---|---|---|");
    for (place, host) in [("leader", leader()), ("follower", other_than(&leader()).into())] {
        let (began, count) = (Instant::now(), queued / 2);
        site.sh(&host, &ann, &format!("for _ in $(seq {count}); do qsub -h job; done")).ok();
        let each = began.elapsed().as_secs_f64() * 1000.0 / count.max(1) as f64;
        println!("| One qsub after another, on a {place}'s host (mean) | {each:.1} | |");
    }
    for loss in ["stopped", "killed", "cut off"] {
        let mut times = [Vec::new(), Vec::new()];
        for round in 0..ROUNDS {
            let (old, mark) = (leader(), site.files.work().join(format!("{}{round}", &loss[..3])));
            let began = Instant::now();
            match loss {
                "stopped" => site.stop_server(&old),
                "killed" => drop(site.root(&old, &format!("kill -KILL $(cat {LOCK})")).ok()),
                _ => site.cut_off(&old),
            }
            let job = format!("echo touch {} | qsub -o /dev/null -j oe", mark.display());
            site.sh(other_than(&old), &ann, &job).ok();
            times[0].push(began.elapsed().as_millis());
            wait_until("the job to run", || mark.exists());
            times[1].push(began.elapsed().as_millis());
            match loss {
                "cut off" => site.reconnect(&old),
                _ => drop(site.root(&old, "pbs_server").ok()),
            }
        }
        for (what, mut times) in ["a qsub is answered", "its job runs"].into_iter().zip(times) {
            times.sort();
            println!(
                "| The leader is {loss}, until {what} | {} | {} |",
                times[ROUNDS / 2],
                times[ROUNDS - 1]
            );
        }
    }
}
