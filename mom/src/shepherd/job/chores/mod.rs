//! What is done before and after a job's own processes, one child at a time: staging, prologues and
//! epilogues, the delivery of output and the sweeping up.

mod outcomes;

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

use nix::{
    sys::{
        prctl,
        signal::{Signal, kill, killpg},
    },
    unistd::Pid,
};
use torsion_proto::wire::shepherd::Bounds;

use super::{Job, Stage, Workplace, ending::LOOK_AGAIN};
use crate::{
    moment::Moment,
    shepherd::{
        bounds, copies,
        hooks::{self, Hook, Kind, Occasion},
        log::Log,
        scratch::{self, Shared},
    },
    trusted,
};

/// For all of a stage-in, all of a stage-out, or the sweeping. They keep the job's cores off the
/// clock, and an owner can make a copy do anything.
const STAGING_LIMIT: Duration = Duration::from_secs(4 * 3600);
/// A job that asked for too little memory must still get the output that says so.
const LEAST_MEMORY_AT_END: u64 = 64 << 20;

pub enum Chore {
    StageIn(usize),
    Hook(Hook),
    StageOut(usize),
    Deliver(usize),
    /// Is last, and finds out only then whether there is anything to remove.
    Sweep,
}

#[derive(Default)]
pub struct Chores {
    pub agenda: VecDeque<Chore>,
    pub current: Option<Underway>,
    /// What the prologues printed, until the job's files are open.
    pub preamble: Vec<Log>,
    /// Epilogues run only if it got as far as its prologues.
    pub owes_epilogues: bool,
    pub staged: Vec<PathBuf>,
    /// From the script's start, the items that are still to be staged out, and whether each lies in
    /// TMPDIR.
    pub unstaged: BTreeMap<usize, bool>,
    /// A stage-out failed, so nothing is removed.
    keeps_files: bool,
    staging_began: Moment,
}

/// The chore that a child is doing.
pub struct Underway {
    chore: Chore,
    pub pid: Pid,
    pub status: Option<ExitStatus>,
    pub kill_at: Moment,
    limit: Duration,
    is_late: bool,
    log: Log,
}

impl Chore {
    fn is_roots(&self) -> bool {
        matches!(self, Self::Hook(Hook { kind: Kind::Root, .. }))
    }

    /// The job's processes are about, or what it leaves behind becomes one of them.
    fn is_beside_job(&self) -> bool {
        matches!(self, Self::Hook(hook) if hook.occasion != Occasion::End)
    }
}

impl Underway {
    /// A hook of root's is let finish: half a prologue may leave the node in any state.
    pub fn hurry(&mut self, deadline: Moment) {
        if !self.chore.is_roots() {
            self.kill_at = self.kill_at.min(deadline);
        }
    }
}

impl Job {
    pub(super) fn plan_hooks(&mut self, occasion: Occasion, workplace: &Workplace) {
        let hooks = hooks::find(occasion, &self.launch, &workplace.home);
        self.chores.agenda.extend(hooks.into_iter().map(Chore::Hook));
    }

    /// Goes on with the agenda, and returns whether all of it is done.
    pub(super) fn do_chores(&mut self, workplace: &mut Workplace) -> bool {
        if let Some(underway) = &mut self.chores.current {
            let is_left_over =
                underway.status.is_some() && self.has_children && !underway.chore.is_beside_job();
            if underway.status.is_none() || is_left_over {
                if is_left_over {
                    workplace.kill_all();
                    underway.kill_at = Moment::now() + LOOK_AGAIN;
                } else if underway.kill_at <= Moment::now() {
                    (underway.is_late, underway.kill_at) = (true, Moment::now() + LOOK_AGAIN);
                    // One that has only just been forked leads no group yet.
                    let _ = killpg(underway.pid, Signal::SIGKILL)
                        .or_else(|_| kill(underway.pid, Signal::SIGKILL));
                }
                return false;
            }
        }
        if let Some(underway) = self.chores.current.take() {
            let outcome = underway.outcome();
            self.conclude(underway.chore, outcome, Some(underway.log), workplace);
        }
        while let Some(chore) = self.chores.agenda.pop_front() {
            if let Chore::StageIn(0) | Chore::StageOut(0) = chore {
                self.chores.staging_began = Moment::now();
            }
            match self.start_chore(&chore, workplace) {
                Ok(Some((pid, limit, log))) => {
                    let kill_at = match chore {
                        Chore::StageIn(_) | Chore::StageOut(_) => self.chores.staging_began + limit,
                        _ => Moment::now() + limit,
                    };
                    self.chores.current = Some(Underway {
                        chore,
                        pid,
                        status: None,
                        kill_at,
                        limit,
                        is_late: false,
                        log,
                    });
                    self.has_children = true;
                    self.has_news |= matches!(self.stage, Stage::Finishing);
                    return false;
                }
                Ok(None) => {}
                Err(error) => self.conclude(chore, Err(error.into()), None, workplace),
            }
        }
        true
    }

    /// `None` if there turns out to be nothing to do.
    fn start_chore(
        &mut self,
        chore: &Chore,
        workplace: &mut Workplace,
    ) -> io::Result<Option<(Pid, Duration, Log)>> {
        let (leavings, shared) = match chore {
            Chore::Sweep => {
                let uid = self.launch.team().uid;
                let (leavings, tmpdir) =
                    (self.leavings(workplace), &self.launch.temporary_directory);
                (leavings, Shared::abandoned(uid, self.began_at, tmpdir, &workplace.home))
            }
            _ => Default::default(),
        };
        let limit = match chore {
            Chore::Sweep if leavings.is_empty() && shared.is_empty() => return Ok(None),
            Chore::Hook(hook) if hook.kind != Kind::Own => {
                trusted::check(&hook.path).map_err(io::Error::other)?;
                hooks::limit(&self.launch)
            }
            Chore::Hook(_) => hooks::limit(&self.launch),
            &Chore::Deliver(stream) => {
                let output = &mut self.outputs[stream];
                self.comments.extend(output.rescue(&self.launch, &workplace.home));
                self.comments.extend(output.shortage());
                if output.spool().is_none() {
                    return Ok(None);
                }
                output.time_for_copy()
            }
            _ => STAGING_LIMIT,
        };
        let _ = self.write_down(workplace);
        let log = Log::new(matches!(chore, Chore::Hook(_)) && self.outputs.len() == 1)?;
        let (launch, home, usage, status) =
            (&self.launch, workplace.home.clone(), self.usage(), self.exit_status());
        let work = || {
            let done = match *chore {
                Chore::Hook(ref hook) => return Err(hook.exec(launch, &home, usage, status)),
                Chore::StageIn(item) => copies::stage_in(&launch.stage_in[item], launch),
                Chore::StageOut(item) => copies::stage_out(&launch.stage_out[item], launch),
                Chore::Deliver(stream) => self.outputs[stream].deliver(launch, &home),
                Chore::Sweep => {
                    leavings.iter().for_each(|path| drop(scratch::remove_tree(path)));
                    shared.remove();
                    Ok(())
                }
            };
            let status = |error: &io::Error| {
                if error.kind() == ErrorKind::NotFound { copies::NOTHING_TO_COPY } else { 1 }
            };
            done.map_err(|error| (status(&error), error))
        };
        let pid = if chore.is_roots() {
            // A service that it starts is not the job's, so it must not become our child.
            prctl::set_child_subreaper(false)?;
            workplace.spawner.roots_errand(&log, work)?
        } else if matches!(self.stage, Stage::Running) || matches!(chore, Chore::Sweep) {
            // The job's cgroup may be frozen, or filled by what is to be swept.
            workplace.spawner.errand(launch, &log, None, work)?
        } else {
            let mut bounds = Bounds::clone(bounds(launch));
            if matches!(self.stage, Stage::Finishing) && bounds.memory > 0 {
                bounds.memory = bounds.memory.max(LEAST_MEMORY_AT_END);
            }
            workplace.confinement.apply(&bounds)?;
            workplace.spawner.errand(launch, &log, Some(&workplace.confinement), work)?
        };
        Ok(Some((pid, limit, log)))
    }

    /// What only a child with the owner's rights can remove.
    fn leavings(&mut self, workplace: &mut Workplace) -> Vec<PathBuf> {
        let mut all = Vec::new();
        let own = Path::new(&self.launch.temporary_directory);
        if !self.chores.keeps_files {
            all.append(&mut self.chores.staged);
        }
        let is_kept = self.chores.keeps_files
            && self
                .launch
                .stage_out
                .iter()
                .any(|item| copies::local_path(item, &self.launch).starts_with(own));
        let is_gone = workplace.scratch.take_back(&self.launch.temporary_directory);
        all.extend((!is_gone && !is_kept).then(|| own.into()));
        all
    }
}
