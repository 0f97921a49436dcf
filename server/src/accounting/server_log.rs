//! The files `server_logs/YYYYMMDD`, which pbs-drmaa follows, and the removal of old days' files.
//! These lines are for the moment: unlike the accounting log's, a crash may lose some.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use jiff::{ToSpan, Zoned, civil::Date};
use torsion_proto::attributes::{ServerAttribute, Settings};

use super::Record;

/// What the server's attributes say about its logs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Keeping {
    pub has_server_log: bool,
    log_days: Option<u32>,
    accounting_days: Option<u32>,
}

pub struct ServerLog {
    directory: PathBuf,
    accounting: PathBuf,
    pruned: Option<(Date, Keeping)>,
}

impl Keeping {
    pub fn of(server: &Settings<ServerAttribute>) -> Self {
        let set = |attribute| server.count(attribute).filter(|&count| count > 0);
        Self {
            has_server_log: set(ServerAttribute::LogEvents).is_some(),
            log_days: set(ServerAttribute::LogKeepDays),
            accounting_days: set(ServerAttribute::AccountingKeepDays),
        }
    }
}

impl Record {
    /// Torque's class of event, and its words for it.
    pub fn as_event(&self) -> Option<(u32, String)> {
        let field = |name: &str| {
            let mut fields = self.fields.split(' ').filter_map(|field| field.split_once('='));
            fields.find(|(key, _)| *key == name).map_or("", |(_, value)| value)
        };
        let (owner, queue) = (field("owner"), field("queue"));
        Some(match self.kind as u8 {
            b'Q' => {
                (8, format!("Job Queued at request of {owner}, owner = {owner}, queue = {queue}"))
            }
            b'S' => (8, "Job Run at request of Scheduler".into()),
            b'D' => (8, format!("Job deleted at request of {}", field("requestor"))),
            b'A' => (8, "Job deleted by the server".into()),
            b'R' => (8, "Job requeued".into()),
            b'E' => (16, self.fields[self.fields.rfind("Exit_status=")?..].into()),
            _ => return None,
        })
    }
}

impl ServerLog {
    pub fn new(directory: PathBuf, accounting: PathBuf) -> Self {
        Self { directory, accounting, pruned: None }
    }

    /// Writes these records' lines; and once a day, removes the files that are too old.
    pub fn follow(&mut self, records: &[Record], keeping: Keeping) {
        if records.is_empty() && keeping.log_days.or(keeping.accounting_days).is_none() {
            return;
        }
        let now = Zoned::now();
        if let Err(error) = self.append(records, &now) {
            tracing::warn!("cannot write in {}: {error:#}", self.directory.display());
        }
        if self.pruned.replace((now.date(), keeping)) != Some((now.date(), keeping)) {
            let kept =
                [(&self.directory, keeping.log_days), (&self.accounting, keeping.accounting_days)];
            for (directory, days) in kept {
                if let Some(Err(error)) = days.map(|days| prune(directory, now.date(), days)) {
                    tracing::warn!("cannot remove old files in {}: {error}", directory.display());
                }
            }
        }
    }

    fn append(&self, records: &[Record], now: &Zoned) -> io::Result<()> {
        let line = |record: &Record| {
            let ((class, text), time) = (record.as_event()?, now.strftime("%m/%d/%Y %H:%M:%S"));
            Some(format!("{time};{class:04x};PBS_Server;Job;{};{text}\n", record.job_id))
        };
        let lines: String = records.iter().filter_map(line).collect();
        if !lines.is_empty() {
            let path = self.directory.join(now.strftime("%Y%m%d").to_string());
            let open = || File::options().append(true).create(true).open(&path);
            let file =
                open().or_else(|_| fs::create_dir_all(&self.directory).and_then(|()| open()));
            file?.write_all(lines.as_bytes())?;
        }
        Ok(())
    }
}

fn prune(directory: &Path, today: Date, days: u32) -> io::Result<()> {
    let oldest = today.saturating_sub(i64::from(days.min(1_000_000)).days());
    for file in fs::read_dir(directory)? {
        let file = file?;
        let day = Date::strptime("%Y%m%d", file.file_name().as_encoded_bytes());
        if day.is_ok_and(|day| day < oldest) {
            fs::remove_file(file.path())?;
        }
    }
    Ok(())
}
