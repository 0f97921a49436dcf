//! What a job tells its MOM, and writes down in case there is none.

use std::io;

use torsion_proto::{
    exit_status,
    wire::{
        node::{End, RunState, Usage},
        shepherd::{Notice, Record},
    },
};

use super::{Job, Stage, Workplace, bounds};
use crate::{
    paths::text,
    shepherd::{copies, crew::spill_name, job_files::JobFiles, meter::scaled},
};

/// Of the files that are still to be staged out, in a record.
const MOST_NAMED: usize = 3;

impl Job {
    pub fn state(&self) -> RunState {
        let lost_nodes: Vec<u32> = self.crew.lost_nodes().collect();
        let end = match self.stage {
            Stage::Over { time, .. } => Some(End {
                exit_status: self.exit_status(),
                comment: self.comment(),
                time,
                lost_nodes: self.launch.team().names_of(lost_nodes.iter().copied()),
                has_yielded: self.has_yielded,
                holds_job: self.holds_job,
            }),
            _ => None,
        };
        RunState {
            id: self.launch.id,
            // The first node takes it for a sister's word that it is ready.
            usage: (self.has_run || self.launch.team().is_first()).then(|| self.usage()),
            end,
            lost_nodes,
            kill_delay: self.delay_for_sisters(),
            course: self.course_done,
            failure: self.failure.clone(),
            is_exiting: matches!(self.stage, Stage::Finishing),
        }
    }

    /// Adds to `notice` what the MOM has not heard; a new MOM has heard nothing.
    pub fn tell(&mut self, notice: &mut Notice, is_new_mom: bool) {
        if std::mem::take(&mut self.has_news) || is_new_mom {
            notice.run = Some(self.state());
        }
        if is_new_mom {
            notice.team.clone_from(&self.launch.team);
        }
        self.crew.tell(notice, is_new_mom);
        notice.outgoing.iter_mut().for_each(|outgoing| outgoing.id = self.launch.id);
    }

    fn comment(&self) -> String {
        let mut comment = self.comments.join("; ");
        torsion_proto::limits::abridge(&mut comment);
        comment
    }

    pub(super) fn exit_status(&self) -> i32 {
        self.verdict.or(self.shell_status).unwrap_or(0)
    }

    /// A program that was signalled to save itself needs its ranks elsewhere until it has.
    fn delay_for_sisters(&self) -> Option<u32> {
        match (self.stop_signal, &self.stage) {
            (None, _) => self.kill_delay,
            (Some(_), Stage::Running | Stage::Ending { .. }) => None,
            (Some(_), _) => self.kill_delay.map(|delay| delay.min(self.launch.kill_delay)),
        }
    }

    pub(super) fn usage(&self) -> Usage {
        let (usage, bounds) = (self.meter.usage, bounds(&self.launch));
        Usage {
            cpu_millis: scaled(usage.cpu_millis, bounds.cpu_factor),
            wall_millis: scaled(usage.wall_millis, bounds.wall_factor),
            ..usage
        }
    }

    /// The exit status, from when nothing of the job's can change it.
    fn known_status(&self) -> Option<i32> {
        let is_known = match self.stage {
            Stage::Ending { .. } => self.shell_status.is_some() && self.unopened.is_none(),
            Stage::Gathering | Stage::Finishing => true,
            Stage::Preparing | Stage::Running | Stage::Over { .. } => false,
        };
        is_known.then(|| self.exit_status())
    }

    /// For a job that has to wait before it is over, and must not count as lost meanwhile.
    pub(super) fn write_status_down(&mut self, workplace: &Workplace) {
        let status = self.known_status().filter(|_| self.launch.team().is_first());
        if status != self.written_status && self.write_down(workplace).is_ok() {
            self.written_status = status;
        }
    }

    /// So that they are kept if the shepherd is killed.
    pub(super) fn write_results_down(&mut self, workplace: &Workplace) -> io::Result<()> {
        let paths = self.launch.stage_out.iter().map(|item| copies::local_path(item, &self.launch));
        let in_tmpdir = paths.map(|path| path.starts_with(&self.launch.temporary_directory));
        self.chores.unstaged = in_tmpdir.enumerate().collect();
        self.write_down(workplace)
    }

    pub(super) fn write_down(&self, workplace: &Workplace) -> io::Result<()> {
        let (exit_status, streams) = (self.known_status(), self.launch.streams.iter());
        let spool_names = streams.map(|stream| stream.spool_name.clone());
        let is_owed = !self.runs_again_after(exit_status.unwrap_or(exit_status::LOST));
        let unstaged = self.chores.unstaged.iter().filter(|_| is_owed);
        let named = unstaged.clone().filter_map(|(&item, _)| self.launch.stage_out.get(item));
        let named = named.take(MOST_NAMED).map(|it| text(&copies::local_path(it, &self.launch)));
        workplace.record.write(Record {
            run: Some(self.state()),
            cookie: self.launch.team().cookie.clone(),
            files: JobFiles::of(&self.launch).map(|file| file.path.clone()).collect(),
            spool_names: spool_names.chain([spill_name(&self.launch)]).collect(),
            exit_status,
            has_yielded: self.has_yielded && exit_status.is_some(),
            unstaged: named.collect(),
            has_results: unstaged.into_iter().any(|(_, &is_in_tmpdir)| is_in_tmpdir),
            temporary_directory: self.launch.temporary_directory.clone(),
            team: self
                .launch
                .team
                .as_ref()
                .filter(|team| self.is_over() && !team.is_first())
                .cloned(),
            uid: self.launch.team().uid,
            gid: self.launch.gid,
            is_enclosed: self.is_enclosed(),
            ..Record::default()
        })
    }
}
