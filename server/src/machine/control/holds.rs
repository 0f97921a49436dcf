//! `qhold` and `qrls`.

use torsion_proto::{Indices, Refusal, wire::store::event};

use super::Target;
use crate::{
    machine::{Caller, Machine},
    model::{Hold, Job},
    state::Write,
};

impl Machine {
    pub(super) fn hold(
        &mut self,
        caller: &Caller,
        target: &Target,
        types: &str,
    ) -> Result<(), Refusal> {
        let (entry, role) = (self.entry(target.number)?, caller.role(&self.state));
        let active = entry.active_runs(&target.members).cloned().collect();
        let letters = hold_letters(types, |hold| role >= hold.access());
        self.alter_holds(caller, entry.job.clone(), &letters, event::Kind::Held, &target.members)?;
        self.checkpoint_held(caller, active);
        Ok(())
    }

    pub(super) fn release(
        &mut self,
        caller: &Caller,
        target: &Target,
        types: &str,
    ) -> Result<(), Refusal> {
        let (mut job, members) = (self.entry(target.number)?.job.clone(), &target.members);
        let is_set = |hold| !(&job.holds[hold as usize] & members).is_empty();
        let letters = hold_letters(types, is_set);
        // Dependencies show as a system hold, and in Torque go with it.
        let is_dependency = letters.contains('s') && !is_set(Hold::System);
        let is_whole = *members == job.members();
        if is_dependency && is_whole {
            job.particulars_mut().expected = 0;
        }
        self.alter_holds(caller, job, &letters, event::Kind::Released, members)?;
        if is_dependency {
            self.drop_dependencies(target.number, members, is_whole);
        }
        Ok(())
    }

    fn alter_holds(
        &mut self,
        caller: &Caller,
        mut job: Job,
        letters: &str,
        kind: event::Kind,
        members: &Indices,
    ) -> Result<(), Refusal> {
        let holds = self.permitted_holds(caller, if letters.is_empty() { "u" } else { letters })?;
        for &hold in &holds {
            match kind {
                event::Kind::Held => job.holds[hold as usize].add(members),
                _ => job.holds[hold as usize].remove(members),
            }
        }
        job.note(
            self.now,
            kind,
            &caller.requestor(),
            holds.into_iter().map(Hold::letter).collect(),
        );
        self.write(Write::Job(job.touched(self.now)));
        Ok(())
    }
}

/// Spells out `a` as the holds that `is_meant` picks.
fn hold_letters(types: &str, is_meant: impl Fn(Hold) -> bool) -> String {
    match types {
        "a" => Hold::ALL.into_iter().filter(|&hold| is_meant(hold)).map(Hold::letter).collect(),
        letters => letters.into(),
    }
}
