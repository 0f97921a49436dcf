//! A node that is shutting down. It ends its runs at once, but spares those of `qsub -c shutdown`
//! for as long as the server is taking their checkpoints.

use torsion_proto::{RunId, wire::node::Stop};

use super::{Action, Agent};

/// How many reviews in a row may find no step under way while there is a server.
const IDLE_REVIEWS: u32 = 3;

impl Agent {
    /// Stops every run that is not spared, and declines new ones.
    pub fn drain(&mut self, kill_delay: u32, reason: &str) -> Vec<Action> {
        let reason = reason.into();
        self.drain = Some(Stop { kill_delay, reason, is_abandoned: true, ..Stop::default() });
        for (id, run) in &mut self.runs {
            let is_wanted = run.team.as_ref().is_some_and(|team| team.is_saved_on_shutdown);
            self.spared.extend((is_wanted && run.live_shepherd().is_some()).then_some((*id, 0)));
        }
        let ended = self.runs.keys().copied().filter(|&id| self.is_cut_short(id));
        Vec::from_iter(ended).into_iter().for_each(|id| self.end_for_drain(id));
        std::mem::take(&mut self.actions)
    }

    /// To be called every few seconds. A dump may have failed, or never have been asked for.
    pub fn review_spared(&mut self, has_server: bool) -> Vec<Action> {
        let given_up = self.spared.extract_if(.., |id, idle_reviews| {
            let is_in_steps = self.runs.get(id).is_some_and(|run| run.is_in_steps);
            *idle_reviews = if is_in_steps { 0 } else { *idle_reviews + 1 };
            !has_server || *idle_reviews >= IDLE_REVIEWS
        });
        Vec::from_iter(given_up).into_iter().for_each(|(id, _)| self.end_for_drain(id));
        std::mem::take(&mut self.actions)
    }

    /// Whether the run ends here without a word to its other nodes.
    pub fn is_cut_short(&self, id: RunId) -> bool {
        self.drain.is_some() && !self.spared.contains_key(&id)
    }

    fn end_for_drain(&mut self, id: RunId) {
        self.stop(Stop { id: Some(id.into()), ..self.drain.clone().unwrap_or_default() });
    }
}
