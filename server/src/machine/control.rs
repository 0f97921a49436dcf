//! The commands that act on jobs: what they have in common, and who carries out each.

mod by_hand;
mod deletion;
mod holds;
mod swap;
mod sweep;
mod targets;

pub(super) use deletion::is_clearing;
use prost::Message;
pub(super) use sweep::{Sweep, mark_of};
use targets::{Found, Target};
use torsion_proto::{
    Code, Indices, Refusal,
    attributes::Access,
    wire::batch::{Control, Done, control::Action},
};

use super::{Caller, Lookups, Machine};

const MOST_IDS: usize = 500_000;
/// Jobs times bytes of settings, which bounds what one qalter adds to the server's memory.
const MOST_ALTERED_BYTES: usize = 64 << 20;

/// What a command wants done to each of its jobs.
struct Order {
    action: Action,
    /// Of arrays; `None` for all.
    members: Option<Indices>,
}

/// A deletion that takes several commits goes through its jobs twice.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    Only,
    /// Leaves alone whatever runs.
    Waiting,
    Running,
}

impl Machine {
    /// For a command that names a few jobs; `sweep` has the others.
    pub(super) fn control(
        &mut self,
        caller: &Caller,
        control: Control,
        lookups: &Lookups,
    ) -> Result<Done, Refusal> {
        let order = self.order(caller, &control)?;
        if matches!(order.action, Action::Swap(_)) {
            return self.swap_named(caller, &order, &control.jobs).map(|()| Done::default());
        }
        let found = self.find_targets(caller, &order, &control.jobs, 0..0);
        Ok(self.act_on_all(caller, &order, found, Round::Only, lookups))
    }

    fn order(&self, caller: &Caller, control: &Control) -> Result<Order, Refusal> {
        let action = control.action.clone().ok_or_else(|| Code::Protocol.because("no action"))?;
        if control.jobs.len() > MOST_IDS {
            return Err(Code::InvalidRequest.because(format!("at most {MOST_IDS} ids at once")));
        }
        match &action {
            Action::Delete(delete) => deletion::check_message(&delete.message)?,
            Action::Alter(alter) => {
                let most = MOST_ALTERED_BYTES / alter.encoded_len().max(1);
                if self.names_more_than(caller, &control.jobs, most) {
                    return Err(Code::InvalidRequest.because("too much at once; alter fewer jobs"));
                }
            }
            _ => {}
        }
        let members = (!control.members.is_empty()).then(|| control.members.parse::<Indices>());
        let members = members.transpose().map_err(|why| Code::BadArray.because(why))?;
        Ok(Order { action, members })
    }

    fn act_on_all(
        &mut self,
        caller: &Caller,
        order: &Order,
        Found { targets, refusals }: Found,
        round: Round,
        lookups: &Lookups,
    ) -> Done {
        let mut done = Done { refusals, ..Done::default() };
        for (id, target) in targets {
            match self.act(caller, &order.action, &target, round, lookups) {
                Ok(notices) => done.notices.extend(notices),
                Err(refusal) => done.refusals.push(self.name_target(refusal, &id)),
            }
        }
        done
    }

    /// Returns what the user should know.
    fn act(
        &mut self,
        caller: &Caller,
        action: &Action,
        target @ &Target { number, ref members }: &Target,
        round: Round,
        lookups: &Lookups,
    ) -> Result<Vec<String>, Refusal> {
        let entry = self.entry(number)?;
        let pending = &entry.pending & members;
        // The members of an array share one QOS and one priority, which matter only while any waits.
        let check_waits_as_a_whole = || match entry.job.check_whole(members) {
            Ok(()) if pending.is_empty() => Err(Code::BadState.because("job already running")),
            checked => checked,
        };
        let outcome = match action {
            Action::Delete(delete) => return self.delete(caller, target, delete, round),
            Action::Hold(holds) => self.hold(caller, target, &holds.types),
            Action::Release(holds) => self.release(caller, target, &holds.types),
            Action::Alter(alter) => self.alter(caller, number, members, alter, lookups),
            Action::Move(queue) => self.move_job(caller, number, members, queue),
            Action::Run(run) => {
                caller.require(&self.state, Access::Operator)?;
                self.run_by_hand(caller, entry.job.clone(), members, &pending, &run.hosts)
            }
            Action::SystemPriority(priority) => {
                caller.require(&self.state, Access::Operator)?;
                check_waits_as_a_whole()?;
                self.set_system_priority(number, *priority)
            }
            Action::Qos(qos) => check_waits_as_a_whole().and_then(|()| self.set_qos(number, qos)),
            Action::Rerun(_) | Action::Signal(_) | Action::Remark(_) | Action::Checkpoint(_) => {
                let active = entry.active_runs(members).cloned().collect();
                self.act_on_runs(caller, action, number, &pending, active)
            }
            Action::Swap(_) => Err(Code::InvalidRequest.because("name two jobs")),
        };
        outcome.map(|()| Vec::new())
    }
}

fn is_all(id: &str) -> bool {
    id.eq_ignore_ascii_case("all")
}
