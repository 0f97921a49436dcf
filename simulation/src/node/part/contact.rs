//! Lost sisters, and silence from the first node or the server.

use torsion_proto::{
    exit_status,
    wire::{node::OnNodeFailure, shepherd::Muster},
};

use super::{Part, Stage, Surroundings};
use crate::{Situation, world::Millis};

impl Part {
    pub(super) fn muster(&mut self, muster: &Muster, around: &mut Surroundings) {
        if self.is_alone {
            return;
        }
        self.launch.abandon_at = Some(muster.abandon_at);
        let known = self.lost_nodes.len();
        self.lost_nodes.extend(&muster.lost_nodes);
        if self.lost_nodes.len() > known {
            self.has_news = true;
            if self.team().is_first() {
                self.mourn(around);
            }
        }
        self.is_alone = muster.is_alone;
    }

    fn mourn(&mut self, around: &mut Surroundings) {
        let has_failed = self.verdict.is_none() && self.shell_status.is_some_and(|it| it != 0);
        let is_alive = matches!(self.stage, Stage::Preparing { .. } | Stage::Running);
        if self.team().on_node_failure() == OnNodeFailure::Continue {
            around.witness.reach_if(is_alive, Situation::WentOnWithoutSister);
        } else if is_alive || has_failed {
            around.witness.reach(Situation::KilledForLostSister);
            self.kill_for(exit_status::LOST, around);
        }
    }

    pub(super) fn abandon_at(&self) -> Option<Millis> {
        self.launch.abandon_at.filter(|_| !self.is_alone)
    }

    pub(super) fn heed_silence(&mut self, around: &mut Surroundings) {
        if self.abandon_at().is_some_and(|moment| moment <= around.now) {
            around.witness.reach(Situation::AbandonedInSilence);
            self.is_alone = true;
            match (self.team().is_first(), self.stage) {
                (true, Stage::Preparing { .. } | Stage::Running) => {
                    self.lost_nodes.insert(0);
                    self.kill_for(exit_status::LOST, around);
                }
                (true, _) => {}
                (false, _) => self.verdict = Some(exit_status::LOST),
            }
            self.terminate(0, around);
        }
        if self.launch.freeze_at.is_none_or(|moment| moment > around.now) {
            return;
        }
        match self.stage {
            Stage::Running => self.halt.is_cut_off = true,
            Stage::Ending { .. } if self.kill_delay != Some(0) => self.terminate(0, around),
            _ => {}
        }
    }
}
