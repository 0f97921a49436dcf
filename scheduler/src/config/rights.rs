//! Who administers the scheduler, and what happens to a job that uses more than it asked for.

use torsion_proto::resources::is_label;

use super::{Applied, Reader, error, no_effect, values::words};
use crate::AdminLevel;

impl Reader<'_> {
    pub(super) fn admin_hosts(&mut self, value: &str) -> Applied {
        let is_one_host = |word: &&str| is_label(word) && !word.eq_ignore_ascii_case("ALL");
        self.policy.admin_hosts.extend(words(value).filter(is_one_host).map(String::from));
        match words(value).find(|word| !is_one_host(word)) {
            Some(word) => super::note(format!("{word} admits no host: name each one")),
            None => Ok(()),
        }
    }

    /// A list adds to the earlier ones, as in Maui.
    pub(super) fn admins(&mut self, level: AdminLevel, list: &str) {
        for name in words(list) {
            let name = if name.eq_ignore_ascii_case("ALL") { "ALL" } else { name };
            let held = self.policy.admins.entry(name.into()).or_insert(level);
            *held = level.max(*held);
        }
    }

    /// `RESOURCE:POLICY:ACTION`, any number of times.
    pub(super) fn resource_limits(&mut self, text: &str) -> Applied {
        let mut enforces = false;
        for item in text.split([' ', ',']).filter(|item| !item.is_empty()) {
            match item.split(':').collect::<Vec<_>>()[..] {
                [_, "NEVER", ..] => {}
                ["MEM", "ALWAYS"] | ["MEM", "ALWAYS", "CANCEL"] => enforces = true,
                _ => return error(format!("{item} cannot be honoured; MEM:ALWAYS:CANCEL can")),
            }
        }
        self.policy.enforces_memory |= enforces;
        if enforces { Ok(()) } else { no_effect("it enforces nothing") }
    }
}
