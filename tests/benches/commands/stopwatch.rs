//! Times one piece of work, and what it costs the server and its other users.

use std::{
    fs,
    process::Stdio,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use torsion_proto::wire::batch::Object;
use torsion_tests::{large::LargeCluster, leader_of};

use crate::gauges::{cpu_seconds, growth, seconds};

/// Between two questions of the other user.
const PAUSE: Duration = Duration::from_millis(2);
/// What only looks is repeated, up to so many times while it has taken less than so long.
const MOST_ROUNDS: usize = 7;
const ENOUGH_MILLIS: f64 = 500.0;

pub struct Row {
    pub name: String,
    pub millis: f64,
    pub server_millis: f64,
    /// Of another user's requests meanwhile, in milliseconds.
    pub longest_wait: f64,
    /// Both in megabytes.
    pub peak: Option<f64>,
    pub server_rise: f64,
}

pub struct Stopwatch<'a> {
    pub large: &'a LargeCluster,
    /// The one that leads.
    server: String,
    rows: &'a mut Vec<Row>,
}

impl<'a> Stopwatch<'a> {
    pub fn new(large: &'a LargeCluster, servers: u32, rows: &'a mut Vec<Row>) -> Self {
        let list = || large.cluster.admin("torsion servers");
        let server =
            if servers == 1 { "server".into() } else { leader_of(servers as usize - 1, list) };
        Self { large, server, rows }
    }

    /// A command that changes nothing. Its words are split at spaces, but not at tabs.
    pub fn look(&mut self, name: &str, line: &str) {
        let mut rounds: Vec<Row> = Vec::new();
        while rounds.len() < MOST_ROUNDS
            && rounds.iter().map(|round| round.millis).sum::<f64>() < ENOUGH_MILLIS
        {
            rounds.push(self.time(name, || Some(self.run(line))));
        }
        rounds.sort_by(|a, b| a.millis.total_cmp(&b.millis));
        self.note(rounds.swap_remove(rounds.len() / 2));
    }

    pub fn change(&mut self, name: &str, line: &str) {
        self.change_until(name, line, || {});
    }

    /// Also waits for what follows from the command.
    pub fn change_until(&mut self, name: &str, line: &str, wait: impl FnOnce()) {
        let run = || {
            let peak = self.run(line);
            wait();
            Some(peak)
        };
        self.note(self.time(name, run));
    }

    pub fn work(&mut self, name: &str, work: impl FnOnce()) {
        let run = || {
            work();
            None
        };
        self.note(self.time(name, run));
    }

    fn note(&mut self, row: Row) {
        eprintln!("{:10.1} ms  {}", row.millis, row.name);
        self.rows.push(row);
    }

    /// Returns the command's peak memory. A process starts with its parent's, so `time` stands between.
    fn run(&self, line: &str) -> f64 {
        let cluster = &self.large.cluster;
        let (peak, bin) = (cluster.work().join("peak"), cluster.dir().join("bin"));
        let mut command = cluster.admin.command("/usr/bin/time");
        command.args(["-f", "%M", "-o"]).arg(&peak).args(line.split(' '));
        command.env("PATH", format!("{}:/usr/bin:/bin", bin.display()));
        command.env("PBS_SERVER_HOME", self.large.home().root()).current_dir(cluster.work());
        assert!(command.stdout(Stdio::null()).status().unwrap().success(), "{line:.100}");
        fs::read_to_string(peak).unwrap().trim().parse::<f64>().unwrap() / 1024.0
    }

    fn time(&self, name: &str, work: impl FnOnce() -> Option<f64>) -> Row {
        let (server, mut other) = (self.large.cluster.pid_of(&self.server), self.large.client());
        let mut ask = move || {
            seconds(|| drop(other.describe_only(Object::Queue, "batch", &["enabled"]).unwrap()))
        };
        // So that what the last row has left is not charged to this one.
        ask();
        let (mut took, mut used, mut peak) = (0.0, 0.0, None);
        thread::scope(|scope| {
            let (going_on, end) = mpsc::channel::<()>();
            let waits = scope.spawn(move || {
                let mut longest = ask();
                while end.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                    longest = ask().max(longest);
                }
                longest
            });
            let server_rise = growth(server, || {
                used = cpu_seconds(server, || took = seconds(|| peak = work()));
            });
            drop(going_on);
            // The kernel's count of pages is not exact.
            let server_rise = server_rise.max(0.0);
            let [millis, server_millis, longest_wait] =
                [took, used, waits.join().unwrap()].map(|seconds| 1000.0 * seconds);
            Row { name: name.into(), millis, server_millis, longest_wait, peak, server_rise }
        })
    }
}
