//! Access lists and limits that bind less than they seem to.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{Reader, Remark, Severity};
use crate::{
    Kind, Name,
    policy::{Combine, CredentialPolicy, DEFAULT},
};

impl Reader<'_> {
    pub(super) fn check_access(&mut self) {
        self.check_partition_lists();
        self.check_qos_names();
        self.check_account_limits();
    }

    /// Each entry, with what its settings' names begin with.
    fn entries(&self) -> impl Iterator<Item = (String, &CredentialPolicy)> {
        let named = self.policy.credentials.iter().flat_map(|(kind, entries)| {
            entries.iter().map(move |(name, entry)| (format!("{kind}CFG[{name}]"), entry))
        });
        named.chain([("SYSCFG".into(), &self.policy.system)])
    }

    fn note_on(&mut self, notes: Vec<(String, String)>) {
        for (setting, message) in notes {
            if let Some(&line) = self.lines.get(&setting) {
                self.remark(line, setting, Remark(Severity::Note, message));
            }
        }
    }

    fn check_partition_lists(&mut self) {
        let adding = self.entries().filter(|(_, entry)| entry.partitions.combine == Combine::Add);
        let lists: BTreeSet<_> = adding.map(|(owner, _)| format!("{owner} PLIST")).collect();
        let why = "it only adds to the partitions that everyone may use, which is all of them; \
                   end the list with &, or name those open to all in SYSCFG PLIST=";
        self.idle_if(self.policy.system.partitions.names.is_none(), |s| lists.contains(s), why);
    }

    fn check_qos_names(&mut self) {
        let mut uses: Vec<(String, &Name)> = Vec::new();
        for (owner, entry) in self.entries() {
            uses.extend(entry.qos.names.iter().flatten().map(|q| (format!("{owner} QLIST"), q)));
            uses.extend(entry.qos.default.iter().map(|qos| (format!("{owner} QDEF"), qos)));
        }
        let given: BTreeSet<&Name> = uses.iter().map(|&(_, qos)| qos).collect();
        for (name, rule) in &self.policy.standing {
            let grants =
                rule.access.grants.iter().filter(|g| g.kind == Kind::Qos && &*g.name != "ALL");
            uses.extend(grants.map(|grant| (format!("SRCFG[{name}] QOSLIST"), &grant.name)));
        }
        for (index, bucket) in &self.policy.bookings.buckets {
            uses.extend(bucket.qos.iter().map(|qos| (format!("RESERVATIONQOSLIST[{index}]"), qos)));
        }
        let defined =
            self.policy.credentials.get(&Kind::Qos).into_iter().flat_map(|all| all.keys());
        let undefined = (uses.into_iter())
            .filter(|&(_, qos)| &**qos != DEFAULT && !defined.clone().contains(qos))
            .map(|(setting, qos)| (setting, format!("there is no QOSCFG[{qos}]")));
        let unreachable = defined.clone().filter(|qos| &***qos != DEFAULT && !given.contains(qos));
        let unreachable = unreachable.filter_map(|qos| {
            let prefix = format!("QOSCFG[{qos}] ");
            let setting = self.lines.keys().find(|setting| setting.starts_with(&prefix))?;
            Some((setting.clone(), format!("no QLIST or QDEF names {qos}, so no job can have it")))
        });
        self.note_on(undefined.chain(unreachable).collect());
    }

    /// As in Maui, a job may name any account unless a list applies to it.
    fn check_account_limits(&mut self) {
        let for_all = [Kind::User, Kind::Group, Kind::Class].into_iter();
        let for_all = for_all.flat_map(|kind| self.policy.entries(kind, DEFAULT));
        if for_all.chain([&self.policy.system]).any(|entry| entry.accounts.names.is_some()) {
            return;
        }
        let why = "a user with no ALIST may name any account with -A, to avoid this limit or to \
                   use it up; SYSCFG ALIST= gives everyone a list";
        let accounts = self.policy.credentials.get(&Kind::Account).into_iter().flatten();
        let limits = accounts.flat_map(|(_, entry)| &entry.limits);
        self.note_on(limits.map(|limit| (limit.setting.to_string(), why.into())).collect());
    }
}
