//! Limits on how many jobs run at once, as qmgr sets them on the server and on queues.

use std::{collections::HashMap, sync::Arc};

use crate::{Credentials, Reason};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RunLimits {
    pub max_running: Option<u32>,
    pub max_user_run: Option<u32>,
    pub max_group_run: Option<u32>,
}

/// How many jobs run, within one queue or within the server.
#[derive(Debug, Default)]
pub(crate) struct RunCounts {
    all: u32,
    by_user: HashMap<Arc<str>, u32>,
    by_group: HashMap<Arc<str>, u32>,
}

impl RunCounts {
    pub fn adjust(&mut self, who: &Credentials, change: i32) {
        let user = self.by_user.entry(who.user.clone()).or_default();
        let group = self.by_group.entry(who.group.clone()).or_default();
        for count in [&mut self.all, user, group] {
            *count = count.saturating_add_signed(change);
        }
    }

    pub fn allow(
        &self,
        limits: RunLimits,
        who: &Credentials,
        queue: Option<&Arc<str>>,
    ) -> Result<(), Reason> {
        let check = |setting, limit: Option<u32>, running: Option<&u32>| match limit {
            Some(most) if running.copied().unwrap_or(0) >= most => {
                Err(Reason::Limit { setting, most, queue: queue.cloned() })
            }
            _ => Ok(()),
        };
        check("max_running", limits.max_running, Some(&self.all))?;
        check("max_user_run", limits.max_user_run, self.by_user.get(&who.user))?;
        check("max_group_run", limits.max_group_run, self.by_group.get(&who.group))
    }
}
