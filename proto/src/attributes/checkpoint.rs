//! The argument of `qsub -c`.

use std::{fmt, str::FromStr};

use itertools::Itertools;
use nix::sys::signal::Signal;

use crate::id::digits;

/// Linux's limit. It also keeps the request, once spelled out, within the limit on a value.
const LONGEST_PATH: usize = 4096;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct CheckpointRequest {
    /// `none`: not even if the queue's `checkpoint_defaults` say so.
    pub forbidden: bool,
    /// On demand: by qchkpt, qhold and preemption.
    pub enabled: bool,
    /// When the server or the job's node is shut down.
    pub shutdown: bool,
    pub periodic: bool,
    /// Minutes from one periodic checkpoint to the next.
    pub interval: Option<u32>,
    /// How many images to keep.
    pub depth: Option<u32>,
    pub directory: Option<String>,
    /// The job takes its own checkpoint when it gets this signal.
    pub signal: Option<Signal>,
    /// Seconds that it has for that.
    pub grace: Option<u32>,
}

impl CheckpointRequest {
    /// Whether the job may be checkpointed at all.
    pub fn is_wanted(&self) -> bool {
        let is_asked = self.enabled || self.shutdown || self.periodic;
        !self.forbidden && (is_asked || self.interval.is_some() || self.signal.is_some())
    }

    /// With what it leaves open taken from a queue's `checkpoint_defaults`.
    pub fn or(self, defaults: &Self) -> Self {
        if self.forbidden || (defaults.forbidden && self.is_wanted()) {
            return self;
        }
        Self {
            forbidden: defaults.forbidden,
            enabled: self.enabled || defaults.enabled,
            shutdown: self.shutdown || defaults.shutdown,
            periodic: self.periodic || defaults.periodic,
            interval: self.interval.or(defaults.interval),
            depth: self.depth.or(defaults.depth),
            directory: self.directory.or_else(|| defaults.directory.clone()),
            signal: self.signal.or(defaults.signal),
            grace: self.grace.or(defaults.grace),
        }
    }

    fn add(&mut self, item: &str) -> Result<(), String> {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        let count = || {
            let count = digits(value).filter(|&count| count > 0);
            count.ok_or_else(|| format!("{name}= takes a whole number above 0, not {value:?}"))
        };
        match (name.to_ascii_lowercase().as_str(), item.contains('=')) {
            ("u", false) => {}
            ("n" | "none", false) => self.forbidden = true,
            ("enabled", false) => self.enabled = true,
            ("s" | "shutdown", false) => self.shutdown = true,
            ("c" | "periodic", false) => self.periodic = true,
            ("c", true) => (self.periodic, self.interval) = (true, Some(count()?)),
            ("interval", true) => self.interval = Some(count()?),
            ("depth", true) => self.depth = Some(count()?),
            ("grace", true) => self.grace = Some(count()?),
            ("dir", true) if value.len() > LONGEST_PATH => {
                return Err(format!("dir= takes a path of at most {LONGEST_PATH} bytes"));
            }
            ("dir", true) if value.starts_with('/') => self.directory = Some(value.into()),
            ("dir", true) => return Err("dir= takes an absolute path".into()),
            ("signal", true) => self.signal = Some(catchable_signal(value)?),
            _ => {
                return Err(format!(
                    "{item:?} is not one of none, enabled, shutdown, periodic, interval=MINUTES, \
                     depth=N, dir=PATH, signal=NAME and grace=SECONDS"
                ));
            }
        }
        Ok(())
    }
}

fn catchable_signal(text: &str) -> Result<Signal, String> {
    let name = format!("SIG{}", text.to_ascii_uppercase().trim_start_matches("SIG"));
    let signal = digits::<i32>(text).map_or_else(|| name.parse(), Signal::try_from).ok();
    let signal = signal.filter(|signal| ![Signal::SIGKILL, Signal::SIGSTOP].contains(signal));
    signal.ok_or_else(|| format!("{text:?} is not a signal that a job can catch"))
}

impl FromStr for CheckpointRequest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut request = Self::default();
        text.split(',').try_for_each(|item| request.add(item.trim()))?;
        match request.forbidden && request != (Self { forbidden: true, ..Self::default() }) {
            true => Err("none goes with nothing else".into()),
            false => Ok(request),
        }
    }
}

/// `u` if it says nothing, as in Torque.
impl fmt::Display for CheckpointRequest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let items = [
            self.forbidden.then(|| "none".into()),
            self.enabled.then(|| "enabled".into()),
            self.shutdown.then(|| "shutdown".into()),
            self.periodic.then(|| "periodic".into()),
            self.interval.map(|minutes| format!("interval={minutes}")),
            self.depth.map(|depth| format!("depth={depth}")),
            self.directory.as_ref().map(|path| format!("dir={path}")),
            self.signal.map(|signal| format!("signal={signal}")),
            self.grace.map(|seconds| format!("grace={seconds}")),
        ];
        let text = items.into_iter().flatten().join(",");
        f.write_str(if text.is_empty() { "u" } else { &text })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> CheckpointRequest {
        text.parse().unwrap()
    }

    #[test]
    fn old_and_new_spellings_come_to_the_same() {
        for (typed, shown) in [
            ("u", "u"),
            ("n", "none"),
            ("s, c=5", "shutdown,periodic,interval=5"),
            ("dir=/a,Enabled,depth=2", "enabled,depth=2,dir=/a"),
            ("signal=usr1,grace=30", "signal=SIGUSR1,grace=30"),
            ("signal=15", "signal=SIGTERM"),
        ] {
            assert_eq!(read(typed).to_string(), shown);
            assert_eq!(read(shown), read(typed));
        }
        for bad in ["", "x", "none,enabled", "depth=0", "dir=a", "signal=KILL", "enabled=1"] {
            assert!(bad.parse::<CheckpointRequest>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_job_has_the_last_word_over_its_queue() {
        let defaults = read("enabled,interval=60");
        assert_eq!(read("interval=5").or(&defaults), read("enabled,interval=5"));
        assert!(!read("none").or(&defaults).is_wanted());
        assert!(read("enabled").or(&read("none")).is_wanted());
    }

    #[test]
    fn a_directory_is_no_longer_than_a_path() {
        let is_taken =
            |bytes| format!("dir={}", "/".repeat(bytes)).parse::<CheckpointRequest>().is_ok();
        assert_eq!([4096, 4097].map(is_taken), [true, false]);
    }
}
