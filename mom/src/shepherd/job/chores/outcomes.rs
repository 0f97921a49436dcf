//! How a chore went, and what that means for the job.

use std::{ffi::OsStr, io, os::unix::ffi::OsStrExt, path::Path};

use nix::sys::prctl;
use torsion_proto::exit_status;

use super::{Chore, Job, Stage, Underway, Workplace};
use crate::shepherd::{
    copies,
    hooks::{self, Hook, Kind, Occasion},
    log::Log,
    own_node_name, scratch,
};

pub(super) struct Failure {
    code: Option<i32>,
    why: String,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self { code: None, why: error.to_string() }
    }
}

impl Underway {
    pub(super) fn outcome(&self) -> Result<(), Failure> {
        let Some(status) = self.status.filter(|status| !status.success()) else { return Ok(()) };
        let ending = status.code().map_or(status.to_string(), |code| format!("exit status {code}"));
        let why = match (self.log.last_line(), &self.chore) {
            _ if self.is_late => format!("it took more than {} seconds", self.limit.as_secs()),
            (Some(line), Chore::Hook(_)) => format!("{ending}: {line}"),
            (Some(line), _) => line,
            (None, _) => ending,
        };
        Err(Failure { code: status.code(), why })
    }
}

impl Job {
    pub(super) fn conclude(
        &mut self,
        chore: Chore,
        outcome: Result<(), Failure>,
        log: Option<Log>,
        workplace: &mut Workplace,
    ) {
        let node = own_node_name(&self.launch);
        if matches!(self.stage, Stage::Finishing) && !matches!(chore, Chore::Sweep) {
            // Whatever it did to the cgroups' counts would be laid to the next job.
            workplace.confinement.spend();
        }
        match (chore, outcome) {
            (Chore::Hook(hook), outcome) => {
                let _ = prctl::set_child_subreaper(true);
                self.conclude_hook(&hook, outcome, log, &node)
            }
            (Chore::StageIn(item), outcome) => {
                let mut made = Vec::new();
                log.inspect(|log| {
                    log.replay(|is_error, bytes| made.extend(bytes.iter().filter(|_| !is_error)))
                });
                let made = made.split(|&byte| byte == 0).filter(|path| !path.is_empty());
                self.chores.staged.extend(made.map(|path| OsStr::from_bytes(path).into()));
                if let Err(Failure { why, .. }) = outcome {
                    let item = &self.launch.stage_in[item];
                    let from = copies::address(&item.host, &item.remote);
                    self.fail_start(
                        exit_status::RETRY,
                        true,
                        format!("Unable to stage in {from} ({why})"),
                    );
                }
            }
            (Chore::StageOut(item), Err(Failure { code, why })) => {
                let item = &self.launch.stage_out[item];
                let to = copies::address(&item.host, &item.remote);
                let mut comment = format!("Unable to stage out to {to} ({why})");
                if code != Some(copies::NOTHING_TO_COPY) {
                    self.chores.keeps_files = true;
                    let local = copies::local_path(item, &self.launch);
                    comment += &format!("; it is kept on {node} in {}", local.display());
                }
                self.say(&comment);
                self.comments.push(comment);
            }
            (Chore::StageOut(item), Ok(())) => _ = self.chores.unstaged.remove(&item),
            (Chore::Deliver(stream), Ok(())) => self.outputs[stream].delivered(&workplace.home),
            (Chore::Deliver(stream), Err(Failure { why, .. })) => {
                self.comments.push(self.outputs[stream].give_up(&workplace.home, &why))
            }
            (Chore::Sweep, _) => {
                let own = &self.launch.temporary_directory;
                if !scratch::remove_if_empty(Path::new(own)) && !self.chores.keeps_files {
                    self.comments
                        .push(format!("{own} on {node} holds files that its owner cannot remove"));
                }
            }
        }
    }

    fn conclude_hook(
        &mut self,
        hook: &Hook,
        outcome: Result<(), Failure>,
        log: Option<Log>,
        node: &str,
    ) {
        self.chores.owes_epilogues = true;
        match (hook.occasion, log) {
            (Occasion::Start, log) => self.chores.preamble.extend(log),
            (Occasion::End, Some(log)) => log.replay(|is_error, bytes| {
                let output = if is_error { self.outputs.last() } else { self.outputs.first() };
                let _ = output.map(|output| output.append(bytes, &self.launch));
            }),
            _ => {}
        }
        let Err(Failure { code, why }) = outcome else { return };
        let comment = format!("{} failed on {node} ({why})", hook.name());
        match (hook.occasion, code) {
            (Occasion::Start, Some(hooks::REFUSAL)) => {
                self.fail_start(exit_status::REFUSED, false, comment)
            }
            // The owner can make one that runs as them fail, and that must not count against the node.
            (Occasion::Start, _) => {
                self.fail_start(exit_status::RETRY, hook.kind != Kind::Root, comment)
            }
            _ => self.comments.push(comment),
        }
    }

    fn fail_start(&mut self, exit_status: i32, holds_job: bool, comment: String) {
        self.chores.agenda.clear();
        if self.verdict.is_none() {
            (self.verdict, self.holds_job) = (Some(exit_status), holds_job);
            self.comments.push(comment);
        }
    }
}
