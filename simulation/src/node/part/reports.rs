//! What a part tells its MOM, its record and the witness.

use torsion_proto::wire::{
    node::{End, RunState, Usage},
    shepherd::Team,
};

use super::{Part, Stage};
use crate::witness::{Activity, Presence};

#[derive(Clone)]
pub struct Record {
    pub state: RunState,
    pub exit_status: Option<i32>,
    pub has_yielded: bool,
    /// Of a sister's part that is over.
    pub team: Option<Team>,
}

impl Part {
    pub fn state(&self) -> RunState {
        let end = match self.stage {
            Stage::Over { time } => Some(End {
                exit_status: self.exit_status(),
                time,
                lost_nodes: self.team().names_of(self.lost_nodes.iter().copied()),
                has_yielded: self.has_yielded,
                ..End::default()
            }),
            _ => None,
        };
        let session = u32::from(self.has_run && self.team().is_first());
        let usage = Usage { session, wall_millis: self.elapsed, ..Usage::default() };
        let is_saving_itself =
            self.has_stop_signal && matches!(self.stage, Stage::Running | Stage::Ending { .. });
        RunState {
            id: self.launch.id,
            usage: (self.has_run || self.team().is_first()).then_some(usage),
            end,
            lost_nodes: self.lost_nodes.iter().copied().collect(),
            kill_delay: self.kill_delay.filter(|_| !is_saving_itself),
            course: self.course_done,
            failure: self.failure.clone(),
            is_exiting: matches!(self.stage, Stage::Finishing { .. }),
        }
    }

    pub fn take_news(&mut self) -> Option<RunState> {
        std::mem::take(&mut self.has_news).then(|| self.state())
    }

    pub fn take_record(&mut self) -> Option<Record> {
        self.record.take()
    }

    /// `None` while it has no processes.
    pub fn presence(&self, node: usize) -> Option<Presence> {
        let team = self.team();
        self.has_processes.then(|| Presence {
            run: self.id().into(),
            node,
            activity: match self.is_halted() {
                true => Activity::Halted,
                false if self.is_woken_to_end => Activity::WokenToEnd,
                false => Activity::Working,
            },
            slots: self.launch.bounds.iter().flat_map(|bounds| &bounds.slots).copied().collect(),
            gpus: team.hosts[team.own_node as usize].gpus.clone(),
        })
    }

    fn exit_status(&self) -> i32 {
        self.verdict.or(self.shell_status).unwrap_or(0)
    }

    fn known_status(&self) -> Option<i32> {
        let is_known = match self.stage {
            Stage::Ending { .. } => self.shell_status.is_some(),
            Stage::Gathering | Stage::Finishing { .. } => true,
            Stage::Preparing { .. } | Stage::Running | Stage::Over { .. } => false,
        };
        is_known.then(|| self.exit_status())
    }

    pub(super) fn write_status_down(&mut self) {
        let status = self.known_status().filter(|_| self.team().is_first());
        if std::mem::replace(&mut self.written_status, status) != status {
            self.write_down();
        }
    }

    pub(super) fn write_down(&mut self) {
        let exit_status = self.known_status();
        let has_yielded = self.has_yielded && exit_status.is_some();
        let team = Some(self.team()).filter(|team| self.is_over() && !team.is_first()).cloned();
        self.record = Some(Record { state: self.state(), exit_status, has_yielded, team });
    }
}
