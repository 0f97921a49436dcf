//! From the server's order to start a run to its launch, by way of the node's check and the look-up
//! of its owner.

use nix::unistd::geteuid;
use torsion_proto::{
    RunId, exit_status,
    host::{
        self,
        accounts::{Accounts, Who},
    },
    wire::{
        node::{End, Start},
        shepherd::Launch,
    },
};

use super::Mom;
use crate::{agent::Event, launch::Site};

impl Mom {
    pub(super) fn prepare(&mut self, id: RunId, start: Box<Start>) {
        let (site, accounts, inputs) =
            (self.site.current(), self.accounts.clone(), self.inputs.clone());
        let clearance = self.clear_start(&site);
        tokio::spawn(async move {
            let launch = launch_for(*start, &site, &accounts, clearance.await).await.map_err(
                |(exit_status, why)| End {
                    exit_status,
                    comment: format!("Job cannot be started on node {}: {why}", site.node),
                    ..End::default()
                },
            );
            inputs.tell(Event::Prepared(id, launch.map(Box::new)));
        });
    }
}

/// An error is the job's exit status, and the reason.
async fn launch_for(
    start: Start,
    site: &Site,
    accounts: &Accounts,
    fault: Option<String>,
) -> Result<Launch, (i32, String)> {
    if let Some(fault) = fault {
        return Err((exit_status::RETRY, fault));
    }
    let for_now = |error: std::io::Error| (exit_status::RETRY, error.to_string());
    let for_good = |why: String| (exit_status::START_FAILED, why);
    let account = accounts.find(Who::Name(start.user.clone())).await.map_err(for_now)?;
    let account =
        account.ok_or_else(|| for_good(format!("user {} has no account there", start.user)))?;
    if !geteuid().is_root() && account.uid != geteuid().as_raw() {
        return Err(for_good("its MOM does not run as root".into()));
    }
    let cookie = hex::encode_upper(host::random_bytes::<16>().map_err(for_now)?);
    site.launch(start, &account, cookie).map_err(for_good)
}
