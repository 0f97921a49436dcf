//! `qorder`.

use torsion_proto::{Code, JobNumber, Refusal, wire::store::event::Kind};

use super::{Order, Target};
use crate::{
    machine::{Caller, Machine},
    state::Write,
};

impl Machine {
    pub(super) fn swap_named(
        &mut self,
        caller: &Caller,
        order: &Order,
        ids: &[String],
    ) -> Result<(), Refusal> {
        let [one, other] = ids else { return Err(Code::InvalidRequest.because("name two jobs")) };
        let number = |id| {
            let Target { number, members } = self.target(caller, order, id)?;
            self.entry(number)?.job.check_whole(&members).map(|()| number)
        };
        self.swap(caller, [number(one)?, number(other)?])
    }

    /// Two jobs take each other's place in listings and in the scheduler's order.
    fn swap(&mut self, caller: &Caller, numbers: [JobNumber; 2]) -> Result<(), Refusal> {
        let entries = [self.entry(numbers[0])?, self.entry(numbers[1])?];
        if entries.iter().any(|entry| entry.pending.is_empty()) {
            return Err(Code::BadState.into());
        }
        let queues = entries.map(|entry| entry.job.who().queue.clone());
        if queues[0] != queues[1] {
            self.swap_queues(caller, numbers)?;
        }
        let [one, other] =
            [self.entry(numbers[0])?.job.clone(), self.entry(numbers[1])?.job.clone()];
        let swapped = [(&one, &other), (&other, &one)].map(|(job, other)| {
            let mut job = job.clone();
            job.particulars_mut().place = Some(other.place());
            job.eligible = job.eligible.and(other.eligible.or(Some(other.created)));
            job.note(
                self.now,
                Kind::Swapped,
                &caller.requestor(),
                self.state.full_id(other.whole()),
            );
            job
        });
        for job in swapped {
            self.write(Write::Job(job.touched(self.now)));
        }
        Ok(())
    }
}
