//! Sockets, the clock and the disk, around the state machine.
//!
//! A server's life is a row of phases, each with a runtime of its own. When memory may be ahead of
//! the store, because a disk is full or another server leads, the phase ends: all of its memory and
//! connections go, just as in a crash, and the next phase starts from the store.

mod clock;
mod commands;
mod committer;
mod full_disk;
mod hub;
mod members;
mod metrics;
mod moms;
mod policy_file;
mod several;
mod single;
mod standby;
mod tenure;
mod tunnels;

use std::{os::unix::net, pin::Pin, thread};

use anyhow::{Context, Result};
use policy_file::PolicyFile;
use tokio::{net::UnixListener, runtime::Runtime};
use torsion_proto::host::{self, PidLock, ServerHome, files, serving, socket};

use crate::{replication::ReplicaHome, state::State, tools};

/// What outlasts the phases, so that no signal and no command is lost between two.
struct Station {
    home: ServerHome,
    stop: Pin<Box<dyn Future<Output = ()>>>,
    policy_file: PolicyFile,
    for_commands: Option<net::UnixListener>,
    /// For the first phase of a single server: the state as it was read when the store was vetted.
    vetted: Option<thread::JoinHandle<State>>,
}

/// How a phase has ended.
enum Next {
    Stop,
    GoOn,
}

/// Serves until SIGTERM or SIGINT, or until the store cannot be used.
pub fn run(home: &ServerHome) -> Result<()> {
    files::create_directory(home.root(), 0o755)?;
    files::create_directory(&home.private(), 0o750)?;
    host::raise_open_file_limit()?;
    // Before the pid is out, or a SIGHUP could be fatal.
    let mut station = in_phase(async {
        let (stop, policy_file) = (Box::pin(serving::stop_signal()?), PolicyFile::watch(home)?);
        Ok(Station { home: home.clone(), stop, policy_file, for_commands: None, vetted: None })
    })?;
    let _lock = PidLock::acquire(&home.lock())?;
    // Commands wait for a server whose socket is there, so one that fails leaves no new one.
    let had_socket = home.socket().exists();
    in_phase(async { station.listen_for_commands().map(drop) })?;
    if let Err(error) = await_sound_store(&mut station).and_then(|next| serve(&mut station, next)) {
        if !had_socket {
            let _ = std::fs::remove_file(home.socket());
        }
        return Err(error);
    }
    tracing::info!("stopping; jobs go on running");
    Ok(())
}

fn await_sound_store(station: &mut Station) -> Result<Next> {
    let home = &station.home.clone();
    // One among several has more to apply to its store before it can lead.
    let is_single = !home.replica().exists();
    match if is_single { tools::vet_and_load(home) } else { tools::vet(home).map(|()| None) } {
        Err(cause) if crate::disk::is_full(&cause) => {
            let why = full_disk::announce(&cause);
            let room = full_disk::await_room(home, || tools::vet(home));
            full_disk::stand_by(station, None, why, room)
        }
        vetted => {
            // While sled opens the store itself.
            let prepare = |mut state: State| {
                thread::Builder::new().spawn(|| {
                    state.update_candidates();
                    state
                })
            };
            station.vetted = vetted?.map(prepare).transpose()?;
            Ok(Next::GoOn)
        }
    }
}

fn serve(station: &mut Station, mut next: Next) -> Result<()> {
    while let Next::GoOn = next {
        next = match ReplicaHome::of(&station.home).identity()? {
            Some(identity) => several::serve(station, &identity)?,
            None => single::serve(station)?,
        };
    }
    Ok(())
}

/// Every task that `phase` starts ends with it.
fn in_phase<T>(phase: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime: Runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(phase);
    // A look-up of a user may hang, and is not worth waiting for.
    runtime.shutdown_background();
    outcome
}

impl Station {
    fn listen_for_commands(&mut self) -> Result<UnixListener> {
        let listener = match self.for_commands.take() {
            Some(listener) => listener,
            None => (socket::listen_for_users(&self.home.socket()).and_then(|new| new.into_std()))
                .with_context(|| format!("cannot listen at {}", self.home.socket().display()))?,
        };
        Ok(UnixListener::from_std(self.for_commands.insert(listener).try_clone()?)?)
    }
}
