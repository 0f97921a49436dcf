//! Where a job's output and staged files are, as this node can reach them.

use std::path::Path;

use torsion_proto::{
    attributes::StagedFile,
    host::{self, accounts::Account},
    resources,
    wire::{
        node::start::Destination,
        shepherd::{Transfer, launch},
    },
};

use super::{Environment, Site};
use crate::paths::text;

impl Site {
    pub(super) fn stream(
        &self,
        to: &Destination,
        spool_name: String,
        account: &Account,
        environment: &Environment,
    ) -> launch::Stream {
        // `qsub -k` names no host. The work directory's own name is not the user's to expand.
        let work = environment.text("PBS_O_WORKDIR").filter(|_| !to.host.is_empty());
        let base = work.map_or(account.home.as_path(), Path::new);
        let given = text(Path::new(&to.path).strip_prefix(base).unwrap_or(Path::new(&to.path)));
        let path = text(&base.join(environment.expand(&given)));
        let is_unspooled = self.config.unspooled_directories.iter().any(|directory| {
            let is_work = directory.eq_ignore_ascii_case("$WORKDIR");
            Path::new(&path).starts_with(if is_work { base } else { Path::new(directory) })
        });
        // Only a real host name is handed to the copy command.
        let is_direct =
            is_unspooled || self.config.spool_as_final_name || !resources::is_label(&to.host);
        match self.within_reach(&to.host, &path) {
            Some(path) => launch::Stream { path, host: String::new(), spool_name },
            None if is_direct => launch::Stream { path, host: String::new(), spool_name },
            None => launch::Stream { path, host: to.host.clone(), spool_name },
        }
    }

    /// `item` is `LOCAL@HOST:REMOTE`.
    pub(super) fn transfer(
        &self,
        item: &str,
        account: &Account,
        environment: &Environment,
    ) -> Result<Transfer, String> {
        let StagedFile { local, host, remote } = StagedFile::parse(item)?;
        let remote = environment.expand(remote);
        let (host, remote) = match self.within_reach(host, &text(&account.home.join(&remote))) {
            Some(path) => (String::new(), path),
            None => (host.into(), remote),
        };
        Ok(Transfer { local: local.into(), host, remote })
    }

    pub fn within_reach(&self, host: &str, path: &str) -> Option<String> {
        let is_here = host.is_empty()
            || path == "/dev/null"
            || ["localhost", &self.host, &self.node].iter().any(|own| host::is_same(own, host));
        if is_here { Some(path.into()) } else { self.config.shared_path(host, path) }
    }
}
