//! Whether the node should get new jobs: what its check script, its spool and its load come to.

pub mod owners;
pub mod script;

use std::{path::PathBuf, time::Duration};

use torsion_proto::wire::node::Fitness;

use crate::{config::Health as Settings, moment::Moment};

/// A file system is full with less than a hundredth of it left, or this much if that is less.
const ENOUGH_BYTES: u64 = 16 << 20;
const ENOUGH_FILES: u64 = 32;
const DEFAULT_UPDATE_TIME: Duration = Duration::from_secs(45);

#[derive(Debug, Default)]
pub struct Vitals {
    script_fault: Option<String>,
    checked_at: Option<Moment>,
    disk_fault: Option<String>,
    is_busy: bool,
}

/// What is left for users on the file system of one directory.
#[derive(Debug, Clone)]
pub struct Room {
    pub directory: PathBuf,
    pub free_bytes: u64,
    pub total_bytes: u64,
    pub free_files: u64,
    pub total_files: u64,
    pub is_read_only: bool,
}

impl Vitals {
    pub fn fitness(&self, settings: &Settings) -> Fitness {
        let script_fault = self.script_fault.as_ref().filter(|_| settings.script.is_some());
        // A node that checks at each start would turn every job away.
        let heeds_script = settings.down_on_error || settings.interval.at_job_start;
        Fitness {
            fault: self.disk_fault.as_ref().or(script_fault).cloned().unwrap_or_default(),
            is_down: self.disk_fault.is_some() || (script_fault.is_some() && heeds_script),
            is_busy: self.is_busy,
        }
    }

    /// Either limit stands in for the other.
    pub fn take_load(&mut self, load: f64, settings: &Settings) {
        let highest = settings.max_load.or(settings.ideal_load);
        let limit = highest.map(|highest| match self.is_busy {
            true => settings.ideal_load.unwrap_or(highest).min(highest),
            false => highest,
        });
        self.is_busy = limit.is_some_and(|limit| load >= limit);
    }

    pub fn take_rooms(&mut self, rooms: impl IntoIterator<Item = Room>) {
        // Twice as much to come back, so that the node does not flap at the edge.
        let margin = if self.disk_fault.is_some() { 2 } else { 1 };
        let is_short = |free, total: u64, enough: u64| free < enough.min(total / 100) * margin;
        self.disk_fault = rooms.into_iter().find_map(|room| {
            let trouble = if room.is_read_only {
                "is read-only"
            } else if is_short(room.free_bytes, room.total_bytes, ENOUGH_BYTES) {
                "is full"
            } else if is_short(room.free_files, room.total_files, ENOUGH_FILES) {
                "is full: it has no inodes left"
            } else {
                return None;
            };
            Some(format!("ERROR: the spool file system {trouble} ({})", room.directory.display()))
        });
    }

    pub fn disk_fault(&self) -> Option<&str> {
        self.disk_fault.as_deref()
    }

    pub fn take_verdict(&mut self, fault: Option<String>, now: Moment) {
        (self.script_fault, self.checked_at) = (fault, Some(now));
    }

    pub fn is_check_due(&self, settings: &Settings, now: Moment) -> bool {
        // A node that is out sees no job start or end, so only time can bring it back.
        let updates = match settings.interval.updates {
            0 if self.script_fault.is_some() => 1,
            0 => return false,
            updates => updates,
        };
        self.checked_at
            .is_none_or(|at| now.since(at) >= update_time(settings).saturating_mul(updates))
    }
}

pub fn update_time(settings: &Settings) -> Duration {
    settings.update_time.unwrap_or(DEFAULT_UPDATE_TIME).max(Duration::from_secs(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(text: &str) -> Settings {
        crate::config::Config::parse(text).unwrap().health
    }

    #[test]
    fn a_node_is_busy_from_its_highest_load_until_it_is_below_the_ideal() {
        let busy = |text| {
            let (settings, mut vitals) = (settings(text), Vitals::default());
            [3.0, 4.0, 3.0, 1.9, 3.0].map(|load| {
                vitals.take_load(load, &settings);
                u8::from(vitals.fitness(&settings).is_busy)
            })
        };
        assert_eq!(busy("$ideal_load 2\n$max_load 4"), [0, 1, 1, 0, 0]);
        assert_eq!(busy("$max_load 4"), [0, 1, 0, 0, 0]);
        assert_eq!(busy(""), [0; 5]);
    }

    #[test]
    fn a_full_spool_takes_the_node_out_until_there_is_room_to_spare() {
        let mut vitals = Vitals::default();
        let down =
            [(20, 99), (15, 99), (20, 99), (33, 99), (33, 0)].map(|(megabytes, free_files)| {
                vitals.take_rooms([Room {
                    directory: "/spool".into(),
                    free_bytes: megabytes << 20,
                    total_bytes: 1 << 40,
                    free_files,
                    total_files: 1 << 20,
                    is_read_only: false,
                }]);
                u8::from(vitals.fitness(&Settings::default()).is_down)
            });
        assert_eq!(down, [0, 1, 1, 0, 1]);
    }

    #[test]
    fn checks_come_every_so_many_updates_and_go_on_while_a_fault_stands() {
        let (periodic, by_event) = (
            settings("$node_check_interval 5,jobend"),
            settings("$node_check_interval 0,jobstart"),
        );
        let mut vitals = Vitals::default();
        let due = |vitals: &Vitals, seconds: u64| {
            [&periodic, &by_event]
                .map(|settings| vitals.is_check_due(settings, Moment(seconds * 1000)))
        };
        assert_eq!(due(&vitals, 0), [true, false]);
        vitals.take_verdict(None, Moment(0));
        assert_eq!([due(&vitals, 224), due(&vitals, 225)], [[false, false], [true, false]]);
        vitals.take_verdict(Some("ERROR".into()), Moment(0));
        assert_eq!([due(&vitals, 44), due(&vitals, 45)], [[false, false], [false, true]]);
    }
}
