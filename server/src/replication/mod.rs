//! Several servers, kept alike by openraft. What a single server would commit to its store, the
//! leader commits to the raft log, and every server then applies to its own.
//!
//! All of this runs on threads of its own, so that a long scheduling pass delays no heartbeat. It
//! knows nothing of jobs: only the leader has a state machine, which it loads from its store.

mod applier;
mod home;
mod journal;
mod leadership;
mod mirror;
mod network;
mod peers;
mod port;
mod snapshot;
mod types;
mod watchdog;

use std::{
    io,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use applier::Applier;
pub use home::{REMEDY, ReplicaHome, join, prepare_to_join, stand_alone};
use journal::Journal;
pub use leadership::{Deposed, Leadership};
use network::Network;
pub use network::addressed;
use openraft::{Config, Raft, SnapshotPolicy, async_runtime::WatchReceiver};
use parking_lot::Mutex;
pub use peers::{Call, VISITOR};
use port::Doors;
pub use port::{Entrance, Herald, Lines};
use tokio::{
    runtime::{Handle, Runtime},
    sync::{mpsc, watch},
    task::block_in_place,
    time::{interval, sleep},
};
use torsion_proto::{
    DEFAULT_PORT, PROTOCOL,
    host::{self, ServerHome, serving::listen_for_moms},
    tls::{Authority, Credentials},
    wire::{
        membership::Server,
        replication::{Identity, Standing},
    },
};
use types::Types;

use crate::{
    accounting::{Keeping, ServerLog},
    disk::{self, Disk, SharedDisk},
};

/// A follower stands for election after the longer of these and then a random time between them.
const ELECTION_MILLIS: [u64; 2] = [400, 900];
const HEARTBEAT_MILLIS: u64 = 100;
/// When the log is this long, it is cut to half. A server that lacks more needs a snapshot.
const LOG_BYTES: usize = 32 << 20;
/// While a snapshot is on its way, since its receiver needs the entries that come after it.
const LONGEST_LOG_BYTES: usize = 512 << 20;
const CERTIFICATE_SECONDS: u32 = 7 * 86400;
const HOURLY: Duration = Duration::from_secs(3600);

/// Where the parts of a replica say why they have stopped; openraft would keep only the words.
#[derive(Clone)]
pub struct Faults(mpsc::UnboundedSender<anyhow::Error>);

impl Faults {
    fn new() -> (Self, mpsc::UnboundedReceiver<anyhow::Error>) {
        let (sender, faults) = mpsc::unbounded_channel();
        (Self(sender), faults)
    }

    fn report(&self, error: anyhow::Error) -> io::Error {
        let copy = io::Error::other(format!("{error:#}"));
        // It may be stopping already.
        let _ = self.0.send(error);
        copy
    }
}

#[derive(Clone)]
pub struct Replica(Arc<Parts>);

pub struct Parts {
    pub server: Server,
    pub runtime: Handle,
    raft: Raft<Types, Applier>,
    applier: Applier,
    network: Network,
    standing: watch::Sender<Standing>,
    doors: Mutex<Option<Doors>>,
    is_hung: AtomicBool,
    /// When another server last spoke to it as its leader.
    last_led: Mutex<Instant>,
}

impl Deref for Replica {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

/// A replica, and the threads that it runs on.
pub struct Running {
    pub replica: Replica,
    pub faults: mpsc::UnboundedReceiver<anyhow::Error>,
    runtime: Runtime,
    writer: thread::JoinHandle<()>,
}

/// A server needs no store to prove that it is one.
pub fn credentials(identity: &Identity) -> Result<(Authority, Credentials)> {
    let authority = Authority::open(identity.authority.as_ref().context("it has no authority")?)?;
    let certified = authority.certify_server(host::now(), CERTIFICATE_SECONDS)?;
    Ok((authority, Credentials::of_server(&certified)?))
}

impl Running {
    pub fn start(
        home: &ServerHome,
        identity: &Identity,
        policy_edited: watch::Receiver<()>,
    ) -> Result<Self> {
        disk::claim_room(home)?;
        snapshot::put_in_place(home)?;
        let mut disk = Disk::open(home)?;
        disk.complete_log()?;
        let position = home::position(home, identity, &mut disk)?;
        let (sender, mut faults) = Faults::new();
        let (journal, writer) = Journal::open(ReplicaHome::of(home).journal(), sender.clone())?;
        let applier = Applier {
            home: home.clone(),
            disk: Arc::new(Mutex::new(disk)),
            position: Arc::new(watch::Sender::new(position)),
            files: Arc::default(),
            busy_since: Arc::default(),
            faults: sender.clone(),
        };
        let (authority, credentials) = credentials(identity)?;
        let network =
            Network { credentials, transfers: <_>::default(), complaints: <_>::default() };
        let server = identity.server.clone().context("its identity names no server")?;
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let _entered = runtime.enter();
        let listener = listen_for_moms(&home.address(), DEFAULT_PORT)?;
        let raft =
            Raft::new(server.id, config()?, network.clone(), journal.clone(), applier.clone());
        let raft = runtime.block_on(raft).map_err(|error| {
            faults.try_recv().unwrap_or_else(|_| {
                anyhow!("its store and its journal do not fit ({error}); {REMEDY}")
            })
        })?;
        let standing = Standing { protocol: PROTOCOL, id: server.id, ..Standing::default() };
        let replica = Replica(Arc::new(Parts {
            server,
            runtime: runtime.handle().clone(),
            raft,
            applier,
            network,
            standing: watch::Sender::new(standing),
            doors: Mutex::default(),
            is_hung: false.into(),
            last_led: Mutex::new(Instant::now()),
        }));
        // Apart from the rest, which may wait for the disk in place.
        runtime.spawn(watchdog::keep(replica.clone()));
        let own = replica.clone();
        runtime.spawn(async move {
            let outcome = tokio::select! {
                served = port::serve(listener, own.clone()) => served,
                kept = mirror::keep(own.clone(), policy_edited) => kept,
                told = own.tell_of_servers() => told,
                kept = own.keep_house(journal) => kept,
                kept = own.keep_hours(authority) => kept,
            };
            sender.report(outcome.err().unwrap_or_else(|| anyhow!("replication has stopped")));
        });
        Ok(Self { replica, faults, runtime, writer })
    }

    /// Returns once its files are closed.
    pub fn stop(self) {
        let Self { replica, runtime, writer, .. } = self;
        // After a fault these may fail, and the next start then does what they would have.
        let _ = runtime.block_on(replica.raft.shutdown());
        drop(runtime);
        let _ = replica.disk().lock().settle(true);
        drop(replica);
        let _ = writer.join();
    }
}

fn config() -> Result<Arc<Config>> {
    let config = Config {
        heartbeat_interval: HEARTBEAT_MILLIS,
        election_timeout_min: ELECTION_MILLIS[0],
        election_timeout_max: ELECTION_MILLIS[1],
        // A server that was cut off must not unseat the leader when it is back.
        enable_pre_vote: Some(true),
        // A leader that is heard but hears no one must fall silent, or no other is elected.
        quorum_loss_probe_interval: Some(2 * ELECTION_MILLIS[1]),
        // One whose files have gone back in time is only behind, as the next leader would find it.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    };
    Ok(Arc::new(config.validate()?))
}

impl Replica {
    pub fn disk(&self) -> &SharedDisk {
        &self.applier.disk
    }

    pub fn credentials(&self) -> &Credentials {
        &self.network.credentials
    }

    pub fn herald(&self) -> Herald {
        Herald(self.standing.subscribe())
    }

    /// The index of the last entry that is in the store.
    pub fn applied(&self) -> u64 {
        self.applier.position.borrow().applied.map_or(0, |id| id.index)
    }

    fn doors(&self) -> Option<Doors> {
        self.doors.lock().clone()
    }

    /// Only of what is committed, so that no host has to take anything back.
    async fn tell_of_servers(&self) -> Result<()> {
        let (mut position, mut told) = (self.applier.position.subscribe(), None);
        loop {
            let now = position.wait_for(|now| now.members_since != told).await?.clone();
            told = now.members_since;
            let servers = now.members.unwrap_or_default().servers;
            let addresses: Vec<_> = servers.iter().map(|server| server.address.clone()).collect();
            block_in_place(|| ReplicaHome::of(&self.applier.home).remember(&addresses))?;
            self.standing.send_modify(|own| {
                (own.founded, own.servers) = (now.founded, servers);
                own.revision = told.map_or(0, |id| id.index);
            });
        }
    }

    /// Syncs the accounting log, and shortens the raft log.
    async fn keep_house(&self, journal: Journal) -> Result<()> {
        loop {
            sleep(Duration::from_millis(500)).await;
            self.raft.metrics().borrow_watched().running_state.clone()?;
            self.applier.with_disk(|_, disk| disk.settle(false)).await?;
            let is_sending = self.network.transfers.load(Ordering::Relaxed) > 0;
            let most = if is_sending { LONGEST_LOG_BYTES } else { LOG_BYTES };
            if let Some(last) = journal.excess(most, LOG_BYTES / 2) {
                // It drops no more than the last snapshot holds, so this may take two turns.
                self.raft.trigger().snapshot().await?;
                self.raft.trigger().purge_log(last).await?;
            }
        }
    }

    /// Renews the certificate, and removes old days' logs as the leader does.
    async fn keep_hours(&self, authority: Authority) -> Result<()> {
        let home = &self.applier.home;
        let mut logs = ServerLog::new(home.log().with_file_name(""), home.accounting());
        let mut hours = interval(HOURLY);
        loop {
            hours.tick().await;
            let certified = authority.certify_server(host::now(), CERTIFICATE_SECONDS)?;
            self.credentials().exchange(&certified)?;
            let settings =
                self.applier.with_disk(|_, disk| disk.reader().server_settings()).await?;
            settings.iter().for_each(|settings| logs.follow(&[], Keeping::of(settings)));
        }
    }
}
