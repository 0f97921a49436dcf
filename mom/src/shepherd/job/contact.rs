//! What a job does when it loses a node, or is itself cut off. The shepherd keeps the deadlines,
//! so that they hold without a MOM.

use std::path::Path;

use torsion_proto::{
    exit_status,
    host::files,
    wire::{node::OnNodeFailure, shepherd::Muster},
};

use super::{Job, Reasons, Stage, Workplace};
use crate::{launch::node_list, moment::Moment, shepherd::first_node_name};

impl Job {
    pub(super) fn muster(&mut self, muster: &Muster, workplace: &mut Workplace) {
        if self.is_alone {
            return;
        }
        self.launch.abandon_at = Some(muster.abandon_at);
        let lost = self.crew.lose(&muster.lost_nodes, Moment(muster.abandon_at));
        if !lost.is_empty() {
            self.list_living_nodes();
            self.has_news = true;
            if self.launch.team().is_first() {
                self.mourn(&lost, workplace);
            }
        }
        self.is_alone = muster.is_alone;
    }

    fn list_living_nodes(&self) {
        let living =
            (0..).zip(&self.launch.team().hosts).filter(|&(node, _)| !self.crew.is_lost(node));
        let list = node_list(living.map(|(_, host)| host), &self.launch.node_file_suffix);
        // The job also hears of the loss in its standard error, and through its tasks.
        let _ = files::replace(Path::new(&self.launch.live_node_file), list, 0o644);
    }

    fn mourn(&mut self, lost: &[u32], workplace: &mut Workplace) {
        let names = self.launch.team().names_of(lost.iter().copied());
        let why = match names.as_slice() {
            [name] => format!("node {name} was lost"),
            _ => format!("nodes {} were lost", names.join(", ")),
        };
        // An MPI often fails by itself before its node is known to be lost, and for that reason.
        let has_failed =
            self.verdict.is_none() && self.shell_status.is_some_and(|status| status != 0);
        let is_fatal = self.launch.team().on_node_failure() != OnNodeFailure::Continue;
        if is_fatal && (matches!(self.stage, Stage::Preparing | Stage::Running) || has_failed) {
            return self.kill_for(workplace, exit_status::LOST, &why);
        }
        self.hear_child(workplace);
        self.say(&why);
        self.comments.push(why);
    }

    pub(super) fn abandon_at(&self) -> Option<Moment> {
        self.launch.abandon_at.filter(|_| !self.is_alone).map(Moment)
    }

    pub(super) fn heed_silence(&mut self, workplace: &mut Workplace) {
        let now = Moment::now();
        if self.abandon_at().is_some_and(|moment| moment <= now) {
            // On the first node itself, this means that its MOM is gone and its sisters are giving up.
            self.is_alone = true;
            match (self.launch.team().is_first(), &self.stage) {
                (true, Stage::Preparing | Stage::Running) => {
                    let why = format!("node {} was lost", first_node_name(&self.launch));
                    self.crew.lose(&[0], now);
                    self.kill_for(workplace, exit_status::LOST, &why);
                }
                (true, _) => {}
                (false, _) => self.verdict = Some(exit_status::LOST),
            }
            self.terminate(workplace, 0);
        }
        if self.launch.freeze_at.is_none_or(|moment| Moment(moment) > now) {
            return;
        }
        match self.stage {
            Stage::Running => {
                self.set_halt(Reasons { is_cut_off: true, ..self.halt.reasons() }, workplace)
            }
            // The lease cuts its time of grace short.
            Stage::Ending { .. } if self.kill_delay != Some(0) => self.terminate(workplace, 0),
            _ => {}
        }
    }

    pub(super) fn renew_lease(&mut self, freeze_at: Moment, workplace: &Workplace) {
        self.launch.freeze_at = Some(freeze_at.0);
        if freeze_at > Moment::now() && matches!(self.stage, Stage::Running) {
            self.set_halt(Reasons { is_cut_off: false, ..self.halt.reasons() }, workplace);
        }
    }
}
