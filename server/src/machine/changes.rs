//! Carrying out a command's change once, however often it is sent: in one turn, or in several with
//! a commit after each.

use prost::Message;
use torsion_proto::{
    Code, Refusal, Timestamp,
    wire::batch::{Change, Done, Steer, change, steer},
};

use super::{
    Caller, Lookups, Machine,
    control::{Sweep, is_clearing, mark_of},
};
use crate::{
    model::{ChangeId, Receipt},
    state::{State, Write},
};

/// Of the refusals and notices of a change, for an answer that is sent again.
const MOST_REMEMBERED: usize = 100;

/// A change, for as long as it is being carried out.
pub struct Undertaking {
    stage: Stage,
    /// It comes from one of Maui's commands, so the ADMIN lists count.
    is_steered: bool,
}

enum Stage {
    New(Change),
    Sweeping(Box<Sweep>),
    /// `qdel -c`, of the jobs that had ended by then.
    Clearing(Timestamp),
}

impl From<Change> for Undertaking {
    fn from(change: Change) -> Self {
        let is_steered = matches!(change.kind, Some(change::Kind::Steer(_)));
        Self { stage: Stage::New(change), is_steered }
    }
}

impl Undertaking {
    /// Whether any slice of the change with this id has been carried out.
    pub fn has_begun(state: &State, id: ChangeId) -> bool {
        state.receipts.contains_key(&mark_of(id))
    }
}

impl Machine {
    /// Does one turn's work. Until it has the answer, it is to be called again after each commit.
    pub fn advance(
        &mut self,
        caller: &Caller,
        Undertaking { stage, is_steered }: &mut Undertaking,
        lookups: &Lookups,
    ) -> Result<Option<Done>, Refusal> {
        let steerer = is_steered.then(|| caller.with_admin_lists(&self.state));
        let acting = steerer.as_ref().unwrap_or(caller);
        loop {
            *stage = match stage {
                Stage::New(change) => match self.first_stage(acting, change)? {
                    Some(stage) => stage,
                    None => {
                        return self
                            .change_at_once(acting, std::mem::take(change), lookups)
                            .map(Some);
                    }
                },
                Stage::Sweeping(sweep) => return self.take_turn(acting, sweep, lookups),
                Stage::Clearing(time) => {
                    return Ok(self.archive_completed(acting, *time)?.then(Done::default));
                }
            };
        }
    }

    /// Takes all of a change's turns in one step, for a machine that has no one else to serve.
    pub fn change(
        &mut self,
        caller: &Caller,
        change: Change,
        lookups: &Lookups,
    ) -> Result<Done, Refusal> {
        let mut undertaking = Undertaking::from(change);
        loop {
            if let Some(done) = self.advance(caller, &mut undertaking, lookups)? {
                return Ok(done);
            }
        }
    }

    /// `None` for a change that is made at once.
    fn first_stage(
        &mut self,
        caller: &Caller,
        change: &mut Change,
    ) -> Result<Option<Stage>, Refusal> {
        let id = ChangeId::of(caller, change)?;
        // It has been made at once, as a server of protocol 2 makes even the largest.
        if self.state.receipts.contains_key(&id) {
            return Ok(None);
        }
        let (Some(change::Kind::Control(control))
        | Some(change::Kind::Steer(Steer { kind: Some(steer::Kind::Control(control)) }))) =
            &mut change.kind
        else {
            return Ok(None);
        };
        if is_clearing(control) {
            return Ok(Some(Stage::Clearing(self.now)));
        }
        Ok(self.plan_sweep(caller, id, control)?.map(Box::new).map(Stage::Sweeping))
    }

    fn change_at_once(
        &mut self,
        caller: &Caller,
        change: Change,
        lookups: &Lookups,
    ) -> Result<Done, Refusal> {
        let id = ChangeId::of(caller, &change)?;
        self.once(id, |machine| match change.kind {
            Some(change::Kind::Submit(submit)) => machine.submit(caller, submit, lookups),
            Some(change::Kind::Control(control)) => machine.control(caller, control, lookups),
            Some(change::Kind::Manage(manage)) => machine.manage(caller, manage),
            Some(change::Kind::Steer(steer)) => machine.steer(caller, steer),
            None => Err(Code::Protocol.because("a change needs a kind")),
        })
    }

    /// Makes a change, unless it has been made: then it gives the same answer again.
    pub(super) fn once(
        &mut self,
        id: ChangeId,
        make: impl FnOnce(&mut Self) -> Result<Done, Refusal>,
    ) -> Result<Done, Refusal> {
        if let Some(receipt) = self.state.receipts.get(&id) {
            return Done::decode(&**receipt)
                .map_err(|error| Code::System.because(error.to_string()));
        }
        let done = make(self)?;
        let mut kept = done.clone();
        kept.refusals.truncate(MOST_REMEMBERED);
        kept.notices.truncate(MOST_REMEMBERED);
        self.write(Write::Receipt(Receipt { change: id, time: self.now, done: kept }));
        Ok(done)
    }
}

impl ChangeId {
    fn of(caller: &Caller, change: &Change) -> Result<Self, Refusal> {
        let random = change.id.as_ref().try_into();
        let random =
            random.map_err(|_| Code::Protocol.because("a change needs an id of 16 bytes"))?;
        Ok(Self { uid: caller.account.uid, random })
    }
}
