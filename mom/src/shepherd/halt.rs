//! Keeps a job's processes from running, for any of several reasons at once.
//!
//! The freezer lets no fork escape, and no SIGCONT from the owner undoes it. But a frozen process
//! takes no signal, and `ps` shows it as sleeping. So a suspended job is first let run into its
//! SIGSTOP, and frozen once it has.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::{cgroup, workplace::Workplace};
use crate::moment::Moment;

/// After so many rounds of SIGSTOP someone is undoing them, and the freezer alone has to do.
const ROUNDS: u32 = 40;
/// Without a freezer, a halted job is stopped again this often.
const RAREST_LOOK: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Reasons {
    pub is_suspended: bool,
    /// Its lease has run out, so another run may be at work.
    pub is_cut_off: bool,
    /// The steps of a dump or a restore work the freezer themselves, and must not be disturbed.
    pub is_checkpointing: bool,
}

#[derive(Default)]
pub struct Halt {
    reasons: Reasons,
    has_sent_stop: bool,
    rounds: u32,
    is_reached: bool,
    next_look: Option<Moment>,
}

impl Halt {
    pub fn reasons(&self) -> Reasons {
        self.reasons
    }

    pub fn is_on(&self) -> bool {
        self.reasons != Reasons::default()
    }

    /// Whether the processes are as the reasons would have them.
    pub fn is_settled(&self) -> bool {
        self.is_reached || !self.is_on()
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.next_look
    }

    pub fn set(&mut self, reasons: Reasons, workplace: &Workplace) {
        if reasons == self.reasons {
            return;
        }
        // A dump of stopped processes fails, or makes an image that no one will continue. Those that
        // are frozen stay so, and they are stopped again afterwards.
        let begins_steps = reasons.is_checkpointing && !self.reasons.is_checkpointing;
        if begins_steps && std::mem::take(&mut self.has_sent_stop) {
            workplace.processes().signal(Signal::SIGCONT);
        }
        *self = Self { reasons, has_sent_stop: self.has_sent_stop, ..Self::default() };
        if reasons.is_checkpointing {
            return self.is_reached = true;
        }
        if self.is_on() {
            return self.look(workplace);
        }
        if std::mem::take(&mut self.has_sent_stop) {
            workplace.processes().signal(Signal::SIGCONT);
        }
        workplace.set_frozen(false);
    }

    /// Another has stopped its processes, which then need SIGCONT as if we had.
    pub fn expect_stopped(&mut self) {
        self.has_sent_stop = true;
    }

    pub fn advance(&mut self, workplace: &Workplace) {
        if self.next_look.is_some_and(|moment| moment <= Moment::now()) {
            self.look(workplace);
        }
    }

    fn look(&mut self, workplace: &Workplace) {
        let has_freezer = workplace.set_frozen(true);
        let may_thaw = !self.reasons.is_cut_off && self.rounds < ROUNDS;
        let processes = workplace.processes();
        // One may have forked just before it stopped.
        let are_stopped = processes.are_stopped() && processes == workplace.processes();
        let is_signalled = self.rounds > 0;
        if self.reasons.is_suspended || !has_freezer {
            processes.signal(Signal::SIGSTOP);
            self.has_sent_stop = true;
        }
        self.is_reached |= is_signalled && are_stopped;
        match has_freezer {
            true if may_thaw && !self.is_reached => drop(workplace.set_frozen(false)),
            true => {
                self.is_reached |=
                    workplace.cgroup().is_some_and(|own| cgroup::is_frozen(own.path()))
            }
            false => {}
        }
        self.rounds = self.rounds.saturating_add(1);
        let pause = match self.is_reached {
            true => (!has_freezer).then_some(RAREST_LOOK),
            false => Some(Duration::from_millis(self.rounds.into()).min(RAREST_LOOK)),
        };
        self.next_look = pause.map(|pause| Moment::now() + pause);
    }
}
