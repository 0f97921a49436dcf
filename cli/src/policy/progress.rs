//! A progress bar on a terminal. The usual library for one brings in the C math library, which
//! every qsub would then have to load.

use std::io::{self, IsTerminal, Write};

const WIDTH: u64 = 30;

pub struct ProgressBar<'a> {
    name: &'a str,
    jobs: u64,
    is_seen: bool,
}

impl<'a> ProgressBar<'a> {
    pub fn new(name: &'a str, jobs: u64) -> Self {
        Self { name, jobs, is_seen: io::stderr().is_terminal() }
    }

    pub fn show(&self, done: u64) {
        let filled = "#".repeat((done * WIDTH / self.jobs.max(1)).min(WIDTH) as usize);
        self.draw(&format!(
            "{:.20} [{filled:.<width$}] {done}/{} jobs",
            self.name,
            self.jobs,
            width = WIDTH as usize
        ));
    }

    pub fn clear(&self) {
        self.draw("");
    }

    fn draw(&self, line: &str) {
        if self.is_seen {
            let _ = io::stderr().write_all(format!("\r{line}\x1b[K").as_bytes());
        }
    }
}
