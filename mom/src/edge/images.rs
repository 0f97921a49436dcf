//! What the MOM itself does about checkpoints: it says whether it can take them, and removes images.
//! Their directory may be on a file server that hangs, so only other threads touch it.

use std::time::Duration;

use tokio::{task::spawn_blocking, time::timeout};
use torsion_proto::wire::{
    checkpoint::{Ability, Discard, Setup},
    node::{Health, report},
};

use super::Mom;
use crate::checkpoint::{probe, store};

/// For how long a starting MOM waits for the first probe, so that its greeting can tell the result.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Images {
    pub ability: Ability,
    /// What that is about.
    probed: Option<Setup>,
    is_probing: bool,
}

impl Mom {
    pub(super) async fn probe_at_start(&mut self) {
        let setup = self.checkpoint_setup();
        self.images.ability = match setup.obstacle.is_empty() {
            true => {
                let probing = spawn_blocking({
                    let setup = setup.clone();
                    move || probe::ability(&setup)
                });
                let late = || Ability { obstacle: "its probe hangs".into(), ..Ability::default() };
                timeout(PATIENCE, probing).await.ok().and_then(Result::ok).unwrap_or_else(late)
            }
            false => probe::ability(&setup),
        };
        self.images.probed = Some(setup);
    }

    /// If the programs have changed, or were there and did not work.
    pub(super) fn probe_again(&mut self) {
        let (setup, images) = (self.checkpoint_setup(), &mut self.images);
        let has_failed = setup.obstacle.is_empty() && images.ability.method.is_none();
        if images.is_probing || (images.probed.as_ref() == Some(&setup) && !has_failed) {
            return;
        }
        (images.is_probing, images.probed) = (true, Some(setup.clone()));
        let inputs = self.inputs.clone();
        tokio::spawn(async move {
            let ability = spawn_blocking(move || probe::ability(&setup)).await.unwrap_or_default();
            let take = |mom: &mut Mom| {
                (mom.images.ability, mom.images.is_probing) = (ability, false);
                mom.heartbeat();
            };
            inputs.ask(take).await
        });
    }

    /// After a greeting, since orders to discard may have been missed.
    pub(super) fn list_images(&mut self) {
        let (site, inputs) = (self.site.current(), self.inputs.clone());
        tokio::spawn(async move {
            let store = probe::store_of(&site.config.checkpoints, &site.home);
            let jobs = spawn_blocking(move || store::jobs(&store)).await.ok();
            let jobs = jobs.filter(|jobs| !jobs.is_empty())?;
            let report = |mom: &mut Mom| {
                let checkpoints = Some(Ability { jobs, ..mom.images.ability.clone() });
                let health = Health { checkpoints, ..mom.measure() };
                mom.report(report::Kind::Health(health));
            };
            inputs.ask(report).await
        });
    }

    pub(super) fn discard(&mut self, order: Discard) {
        let site = self.site.current();
        spawn_blocking(move || {
            let store = probe::store_of(&site.config.checkpoints, &site.home);
            if let Err(error) = store::discard(&store, &order) {
                tracing::error!("cannot remove images of job {}: {error:#}", order.job_id);
            }
        });
    }

    fn checkpoint_setup(&mut self) -> Setup {
        let site = self.site.current();
        probe::setup(&site.config.checkpoints, &site.home)
    }
}
