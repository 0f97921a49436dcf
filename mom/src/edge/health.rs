//! What the node says about itself, and the checks behind that.

use std::{path::PathBuf, pin::pin, sync::Arc, time::Duration};

use nix::sys::statvfs::{FsFlags, statvfs};
use procfs::{Current, LoadAverage, Meminfo};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};
use torsion_proto::{
    VERSION, host,
    wire::node::{Fitness, Health},
};

use super::{Inputs, Mom};
use crate::{
    hardware,
    health::{self, Room, Vitals, script::Check},
    launch::Site,
    moment::Moment,
};

/// The kernel works the load out no more often.
const LOOK_INTERVAL: Duration = Duration::from_secs(5);

/// A job that waits for a check, and is told the fault.
type Waiter = oneshot::Sender<Option<String>>;

#[derive(Default)]
pub struct Monitor {
    vitals: Vitals,
    reported: Fitness,
    /// One check runs at a time.
    running: Option<Vec<Waiter>>,
    /// Set if another is to follow it: one that began earlier may have missed something.
    next: Option<Vec<Waiter>>,
}

pub(super) async fn watch(inputs: Inputs) {
    while let Some(pause) = inputs.ask(Mom::look_at_health).await {
        sleep(pause).await;
    }
}

impl Mom {
    pub(super) fn measure(&mut self) -> Health {
        let memory = Meminfo::current().ok();
        Health {
            uname: host::uname(),
            cpus: std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32),
            memory_bytes: memory.as_ref().map_or(0, |memory| memory.mem_total),
            available_memory_bytes: memory
                .as_ref()
                .and_then(|memory| memory.mem_available)
                .unwrap_or(0),
            swap_bytes: memory.map_or(0, |memory| memory.swap_total),
            load: load(),
            version: VERSION.into(),
            sent_at: Moment::now().0,
            node_timeout: self.agent.timeout().0,
            hardware: Some(hardware::describe(&self.site.last_read().config)),
            fitness: Some(self.health.reported.clone()),
            checkpoints: Some(self.images.ability.clone()),
        }
    }

    /// Returns when to look again.
    pub(super) fn look_at_health(&mut self) -> Duration {
        let site = self.site.current();
        let (settings, vitals) = (&site.config.health, &mut self.health.vitals);
        vitals.take_load(load().into(), settings);
        vitals.take_rooms([site.home.spool(), site.home.private()].into_iter().filter_map(room));
        if self.health.running.is_none() && vitals.is_check_due(settings, Moment::now()) {
            self.run_check(&site, None);
        }
        self.report_fitness(&site);
        health::update_time(settings).min(LOOK_INTERVAL)
    }

    /// Ends with the reason why a job may not start here, if there is one.
    pub(super) fn clear_start(
        &mut self,
        site: &Arc<Site>,
    ) -> impl Future<Output = Option<String>> + use<> {
        if self.health.vitals.disk_fault().is_none() {
            self.health.vitals.take_rooms(room(site.home.spool()));
            self.report_fitness(site);
        }
        let (settings, Fitness { fault, is_down, .. }) =
            (&site.config.health, &self.health.reported);
        let known = is_down.then(|| fault.clone());
        let is_checked = settings.interval.at_job_start && settings.script.is_some();
        let verdict = (known.is_none() && is_checked).then(|| {
            let (waiter, verdict) = oneshot::channel();
            self.run_check(site, Some(waiter));
            verdict
        });
        async move {
            match verdict {
                Some(verdict) => verdict.await.ok().flatten(),
                None => known,
            }
        }
    }

    pub(super) fn check_after_job(&mut self) {
        let site = self.site.last_read();
        if site.config.health.interval.at_job_end {
            self.run_check(&site, None);
        }
    }

    pub(super) fn run_check(
        &mut self,
        site: &Arc<Site>,
        waiters: impl IntoIterator<Item = Waiter>,
    ) {
        let Some(script) = site.config.health.script.clone() else { return };
        if self.health.running.is_some() {
            return self.health.next.get_or_insert_default().extend(waiters);
        }
        self.health.running = Some(waiters.into_iter().collect());
        let (site, inputs) = (site.clone(), self.inputs.clone());
        tokio::spawn(async move {
            let (check, limit) = (Check::default(), site.config.hook_limit);
            let mut run = pin!(check.run(script, site));
            if let Ok(fault) = timeout(limit, &mut run).await {
                inputs.ask(|mom| mom.take_verdict(fault)).await;
            } else {
                inputs.ask(move |mom| mom.give_up_check(limit)).await;
                // None follows until this one is dead, or they would pile up behind a hung disk.
                check.kill();
                while timeout(LOOK_INTERVAL, &mut run).await.is_err() {
                    check.kill();
                }
            }
            inputs.ask(Mom::close_check).await
        });
    }

    fn give_up_check(&mut self, limit: Duration) {
        let queued = self.health.next.take().unwrap_or_default();
        self.health.running.get_or_insert_default().extend(queued);
        let seconds = limit.as_secs();
        self.take_verdict(Some(format!(
            "ERROR: the node's check did not finish in {seconds} seconds"
        )));
    }

    /// The server hears first, so that it does not send a job that is turned away here again.
    fn take_verdict(&mut self, fault: Option<String>) {
        self.health.vitals.take_verdict(fault.clone(), Moment::now());
        let site = self.site.current();
        self.report_fitness(&site);
        for waiter in self.health.running.iter_mut().flat_map(std::mem::take) {
            let _ = waiter.send(fault.clone());
        }
    }

    fn close_check(&mut self) {
        self.health.running = None;
        if let Some(waiters) = self.health.next.take() {
            let site = self.site.current();
            self.run_check(&site, waiters);
        }
    }

    fn report_fitness(&mut self, site: &Site) {
        let fitness = self.health.vitals.fitness(&site.config.health);
        if fitness == self.health.reported {
            return;
        }
        match fitness.fault.as_str() {
            same if same == self.health.reported.fault => {}
            "" => tracing::info!("the node is healthy again"),
            fault => tracing::warn!("{fault}"),
        }
        self.health.reported = fitness;
        self.heartbeat();
    }
}

fn load() -> f32 {
    LoadAverage::current().map_or(0.0, |load| load.one)
}

pub(super) fn room(directory: PathBuf) -> Option<Room> {
    let found = statvfs(&directory).ok()?;
    Some(Room {
        directory,
        free_bytes: found.blocks_available().saturating_mul(found.fragment_size()),
        total_bytes: found.blocks().saturating_mul(found.fragment_size()),
        free_files: found.files_available(),
        total_files: found.files(),
        is_read_only: found.flags().contains(FsFlags::ST_RDONLY),
    })
}
