//! Which policy is in force, and holding jobs to it.

use torsion_proto::{
    Code, JobId, Refusal,
    resources::Size,
    wire::{batch::Inquiry, store::run::Stopping},
};
use torsion_scheduler::{
    Credentials, Reason,
    config::{self, Severity},
};

use super::{Caller, Machine};
use crate::{
    accounting,
    model::Needs,
    state::{POLICY_FILE, Write},
    survey::{self, Survey},
};

impl Machine {
    /// Takes what was read from maui.cfg: `None` if there is no such file.
    pub fn offer_policy(&mut self, content: anyhow::Result<Option<String>>) {
        let rejection = match content {
            Ok(text) => self.adopt_policy(text).err().unwrap_or_default(),
            Err(error) => vec![format!("{error:#}")],
        };
        rejection.iter().for_each(|error| tracing::error!("{}", error.escape_debug()));
        if !rejection.is_empty() {
            tracing::error!("{POLICY_FILE} cannot be used, so the policy stays as it was");
        }
        self.state.scheduling.rejection = rejection;
    }

    fn adopt_policy(&mut self, text: Option<String>) -> Result<(), Vec<String>> {
        let findings = text.iter().flat_map(|text| config::read(POLICY_FILE, text).findings);
        let (errors, remarks): (Vec<_>, Vec<_>) =
            findings.partition(|finding| finding.severity == Severity::Error);
        if !errors.is_empty() {
            return Err(errors.iter().map(ToString::to_string).collect());
        }
        if text != self.state.scheduling.text {
            remarks.iter().for_each(|remark| tracing::warn!("{remark}"));
            let source = if text.is_some() { POLICY_FILE } else { "the default policy" };
            tracing::info!("{source} is in force");
            // Usage so far is closed under the old rules of fairshare.
            self.store_ledger();
            self.write(Write::Policy(text));
        }
        Ok(())
    }

    /// Refuses a job that the policy would never start.
    pub(super) fn check_policy(&self, who: &Credentials, needs: &Needs) -> Result<(), Refusal> {
        let verdict = self.state.scheduler.admit(who, &needs.wishes, &needs.request);
        verdict.map_err(|reason| match reason {
            Reason::TooLarge(shortfall) => Code::ExceedsLimits
                .because(format!("cannot locate feasible nodes: needs {shortfall}")),
            Reason::NoAccess { .. } | Reason::NoPartition => {
                Code::Unauthorized.because(reason.to_string())
            }
            _ => Code::ExceedsLimits.because(reason.to_string()),
        })
    }

    /// RESOURCELIMITPOLICY: cancels a job whose nodes report more memory than it asked for.
    pub(super) fn enforce_memory(&mut self, id: JobId) -> Option<()> {
        let is_enforced = self.state.scheduler.policy().enforces_memory();
        let (entry, run) = self.state.run_of(id).filter(|_| is_enforced)?;
        let has_ended = self.state.parts.get(&id)?.first()?.state.end.is_some();
        let asked = run.shares.iter().fold(0, |sum, share| share.memory.saturating_add(sum));
        let used = run.usage.memory_bytes;
        if asked > 0 && used > asked && !has_ended && run.stopping().is_none() {
            let (used, asked) = (Size::roughly(used), Size::roughly(asked));
            let requestor = format!("RESOURCELIMITPOLICY: it used {used} of memory, not {asked}");
            let kill_delay = self.state.kill_delay_of(entry.job_of(run.member()));
            self.stop(run.clone(), Stopping { requestor, kill_delay, ..Stopping::default() });
            self.account(accounting::Kind::Deleted, id, "requestor=RESOURCELIMITPOLICY".into());
        }
        Some(())
    }

    pub fn store_ledger(&mut self) {
        self.state.scheduling.is_ledger_own = true;
        self.write(Write::Ledger(self.state.scheduler.history(self.now)));
    }

    pub(super) fn store_ledger_if_due(&mut self) {
        if self.state.scheduling.ledger_due().is_some_and(|due| due <= self.now) {
            self.store_ledger();
        }
    }

    /// The scheduler first hears of every event so far, or it and the jobs would disagree.
    pub fn survey(&mut self, caller: &Caller, inquiry: Inquiry) -> Result<Survey, Refusal> {
        self.start_jobs();
        self.state.scheduler.catch_up(self.now);
        survey::take(&self.state, &caller.with_admin_lists(&self.state), inquiry, self.now)
    }
}
