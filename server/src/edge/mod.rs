//! Sockets, the clock and the disk, around the state machine.

mod clock;
mod commands;
mod committer;
mod hub;
mod members;
mod moms;
mod policy_file;
mod tunnels;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use committer::Committer;
use hub::Hub;
use members::Members;
use policy_file::PolicyFile;
use torsion_proto::{
    DEFAULT_PORT,
    host::{
        self, PidLock, ServerHome, files,
        serving::{self, listen_for_moms, patiently},
        socket,
    },
};

use crate::{accounting, machine::Machine, nodes_file, store::Store};

/// Serves until SIGTERM or SIGINT, or until the store cannot be written.
pub fn run(home: &ServerHome) -> Result<()> {
    files::create_directory(home.root(), 0o755)?;
    files::create_directory(&home.private(), 0o750)?;
    host::raise_open_file_limit()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // Before the pid is out, or a SIGHUP could be fatal.
    let policy_file = runtime.block_on(async { PolicyFile::watch(home) })?;
    let _lock = PidLock::acquire(&home.lock())?;
    let store = patiently(|| Store::open(home))
        .with_context(|| format!("cannot open the store in {}", home.store().display()))?;
    let log = accounting::Log::open(home.accounting(), &store.reader().pending_accounting()?)?;
    let mut state = store.load()?;
    state.scheduler.set_time_zone(jiff::tz::TimeZone::system());
    let mut machine = Machine::new(state, &host::name(), clock::now());
    machine.offer_policy(files::read_optional(&home.maui_cfg()));
    let is_sound = machine.state().scheduling.is_sound();
    ensure!(
        is_sound,
        "the stored policy cannot be used either; mend {}",
        home.maui_cfg().display()
    );
    match files::read_optional(&home.nodes())? {
        None => machine.rewrite_nodes_file(),
        Some(text) => {
            let lines = nodes_file::parse(&text)
                .map_err(|why| anyhow!("{}, {why}", home.nodes().display()))?;
            machine.import_nodes(lines);
        }
    }
    tracing::info!("started with {} jobs", machine.state().jobs.len());

    members::found_authority(&mut machine, home)?;
    let entered = runtime.enter();
    let for_moms = listen_for_moms(&home.address(), DEFAULT_PORT)?;
    let for_commands = socket::listen_for_users(&home.socket())
        .with_context(|| format!("cannot listen at {}", home.socket().display()))?;
    drop(entered);

    let hub = Arc::new(Hub::new(machine, store.reader().clone()));
    let members = Arc::new(Members::new(hub.clone(), for_moms.local_addr()?)?);
    let service = Arc::new(commands::Service::new(hub.clone(), members.clone()));
    let committer = Committer { hub: hub.clone(), store, log, home: home.clone() };
    let outcome = runtime.block_on(async {
        let mut committing = tokio::task::spawn_blocking(|| committer.run());
        let served = tokio::select! {
            committed = &mut committing => return committed?,
            served = commands::serve(for_commands, service.clone()) => served,
            served = moms::serve(for_moms, service) => served,
            kept = members.keep_current() => kept,
            called = tunnels::call_the_roll(&hub) => called,
            followed = policy_file.follow(&hub) => followed,
            signalled = stop_signal() => signalled,
        };
        hub.tell(Machine::store_ledger);
        hub.close();
        committing.await?.and(served)
    });
    // A look-up of a user may hang, and is not worth waiting for.
    runtime.shutdown_background();
    outcome
}

async fn stop_signal() -> Result<()> {
    serving::stop_signal()?.await;
    tracing::info!("stopping; jobs go on running");
    Ok(())
}
