//! What the shepherd's children say, and how they end.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

use nix::unistd::Pid;
use torsion_proto::exit_status;

use super::{Job, Stage, Workplace};
use crate::{
    checkpoint::Enclosure,
    sys::{self, Reaped, child::Word},
};

impl Job {
    pub(super) fn reap(&mut self, workplace: &mut Workplace) {
        let enclosed = workplace.spawner.enclosure.as_ref().map(Enclosure::take_exits);
        for (pid, status) in enclosed.into_iter().flatten() {
            self.exited(pid, status, workplace);
        }
        loop {
            let (pid, status, cpu, peak_memory) = match sys::reap() {
                Reaped::NoneYet => return,
                Reaped::NoneLeft => return self.has_children = false,
                Reaped::Child { pid, status, cpu, peak_memory } => (pid, status, cpu, peak_memory),
            };
            if let Some(underway) =
                self.chores.current.as_mut().filter(|underway| underway.pid == pid)
            {
                underway.status = Some(status);
                continue;
            }
            if self.checkpoints.reaped(pid, status) {
                continue;
            }
            if let Stage::Running | Stage::Ending { .. } = self.stage {
                self.meter.add_reaped(cpu, peak_memory, workplace);
            }
            let closed = workplace.spawner.enclosure.take_if(|own| own.init() == pid);
            for (pid, status) in
                closed.map_or_else(|| vec![(pid, number(status))], Enclosure::close)
            {
                self.exited(pid, status, workplace);
            }
        }
    }

    fn exited(&mut self, pid: Pid, status: i32, workplace: &mut Workplace) {
        if matches!(self.stage, Stage::Running | Stage::Ending { .. })
            && status == exit_status::SIGNAL_BASE + nix::libc::SIGKILL
        {
            self.look_for_kills(workplace);
        }
        match self.shell.take_if(|shell| *shell == pid) {
            Some(_) => self.shell_status = Some(status),
            None => self.with_crew(workplace, |crew, job| crew.exited(pid, status, job)),
        }
    }

    pub(super) fn hear_child(&mut self, workplace: &Workplace) {
        while let Some(word) = workplace.spawner.hear() {
            match word {
                Word::Opened(files) => {
                    let direct = self.outputs.iter_mut().filter(|output| output.spool().is_none());
                    direct.zip(files).for_each(|(output, file)| output.set_opened(file.into()));
                }
                Word::CannotOpen(stream) => self.unopened = Some(stream),
                Word::Failed(why) => {
                    self.verdict.get_or_insert(exit_status::START_FAILED);
                    self.comments.push(format!("Job cannot be started: {why}"));
                }
            }
        }
    }
}

fn number(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| exit_status::SIGNAL_BASE + status.signal().unwrap_or(0))
}
