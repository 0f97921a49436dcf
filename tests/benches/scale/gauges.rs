//! Readings from `/proc` and from the clock.

use std::{
    fs,
    time::{Duration, Instant},
};

use nix::{time::clock_getcpuclockid, unistd::Pid};

/// A size in `/proc/PID/status`; `None` once the process has ended.
pub fn megabytes(pid: Pid, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}

/// How far the resident size rises during `work`.
pub fn growth(pid: Pid, work: impl FnOnce()) -> f64 {
    fs::write(format!("/proc/{pid}/clear_refs"), "5").unwrap();
    let before = megabytes(pid, "VmHWM").unwrap();
    work();
    megabytes(pid, "VmHWM").unwrap() - before
}

pub fn cpu_seconds(pid: Pid, work: impl FnOnce()) -> f64 {
    let used = || Duration::from(clock_getcpuclockid(pid).unwrap().now().unwrap());
    let before = used();
    work();
    (used() - before).as_secs_f64()
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// Of samples in seconds, in milliseconds.
pub fn percentiles<const N: usize>(mut samples: Vec<f64>, percents: [usize; N]) -> [f64; N] {
    assert!(!samples.is_empty(), "nothing was measured");
    samples.sort_by(f64::total_cmp);
    percents.map(|percent| 1000.0 * samples[samples.len() * percent / 100])
}
