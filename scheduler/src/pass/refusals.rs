//! What follows for a pass from the jobs that it found ineligible.

use std::cell::Cell;

use crate::{Reason, Stage, terms::Terms};

/// Noted in passing by steps that change nothing else.
#[derive(Default)]
pub(super) struct Refusals {
    /// A job may have been passed over for a soft limit.
    pub soft: Cell<bool>,
    pub ease_with_time: Cell<bool>,
}

impl Refusals {
    pub fn add(&self, terms: &Terms, reason: &Reason) {
        let has_soft_limit = terms.rules.iter().any(|rule| rule.limit.soft < rule.limit.hard);
        self.soft.update(|soft| soft || has_soft_limit);
        self.ease_with_time.update(|eases| eases || eases_with_time(reason));
    }
}

pub(super) fn eases_with_time(reason: &Reason) -> bool {
    match reason {
        Reason::Limit { stage: Stage::Running, measure, .. } => measure.is_timed(),
        other => *other == Reason::NegativePriority,
    }
}
