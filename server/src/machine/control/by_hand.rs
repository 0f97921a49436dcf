//! `qrun`: starting a job whatever the policy says.

use itertools::Itertools;
use torsion_proto::{Code, Indices, Refusal, wire::store::event};

use crate::{
    machine::{Caller, Machine},
    model::Job,
    state::Write,
};

impl Machine {
    pub(super) fn run_by_hand(
        &mut self,
        caller: &Caller,
        mut job: Job,
        members: &Indices,
        pending: &Indices,
        hosts: &str,
    ) -> Result<(), Refusal> {
        if members.len() > 1 {
            return Err(Code::BadArray.because(format!(
                "name one member, such as {}",
                job.id(members.first().unwrap_or(0))
            )));
        }
        let member =
            pending.first().ok_or_else(|| Code::BadState.because("job already running"))?;
        if !self.state.continuations_in(job.number, members).is_empty() {
            return Err(Code::BadState.because("only the scheduler places a checkpointed job"));
        }
        if job.particulars().is_en_route {
            return Err(Code::BadState.because("job waits in a routing queue"));
        }
        let named = hosts
            .split('+')
            .filter_map(|host| host.split([':', '/']).next().filter(|h| !h.is_empty()));
        let node_id = |name| match self.state.nodes.find(name) {
            Ok(entry) => Ok(entry.node.id),
            Err(refusal) => Err(refusal.about(name)),
        };
        let hosts: Vec<_> = named.unique().map(node_id).try_collect()?;
        let request = &self.entry(job.number)?.job_of(member).needs.request;
        let placement = (self.state.scheduler.place_now(request, &hosts))
            .map_err(|shortfall| Code::Unavailable.because(format!("needs {shortfall} free")))?;
        let id = job.id(member);
        job.note(self.now, event::Kind::Run, &caller.requestor(), id.to_string());
        self.write(Write::Job(job));
        self.start(id, &placement);
        Ok(())
    }
}
