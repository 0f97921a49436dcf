//! Sockets, the clock and the disk, around the state machine.

mod commands;
mod committer;
mod hub;
mod moms;

use std::{
    fs::{self, Permissions},
    net::{SocketAddr, TcpListener},
    os::unix::{fs::PermissionsExt, net::UnixListener},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use committer::Committer;
use hub::Hub;
use nix::unistd::geteuid;
use tokio::signal::unix::{SignalKind, signal};
use torsion_proto::{
    DEFAULT_PORT,
    host::{self, PidLock, ServerHome, files, socket},
    tls,
};

use crate::{accounting, machine::Machine, nodes_file, store::Store};

/// Serves until SIGTERM or SIGINT, or until the store cannot be written.
pub fn run(home: &ServerHome) -> Result<()> {
    files::create_directory(home.root(), 0o755)?;
    files::create_directory(&home.private(), 0o750)?;
    host::raise_open_file_limit()?;
    let _lock = PidLock::acquire(&home.lock())?;
    let store = patiently(|| Store::open(home))
        .with_context(|| format!("cannot open the store in {}", home.store().display()))?;
    let log = accounting::Log::open(home.accounting(), &store.reader().pending_accounting()?)?;
    let mut machine = Machine::new(store.load()?, &host::name(), host::now());
    match files::read_optional(&home.nodes())? {
        None => machine.rewrite_nodes_file(),
        Some(text) => {
            let lines = nodes_file::parse(&text)
                .map_err(|why| anyhow!("{}, {why}", home.nodes().display()))?;
            machine.import_nodes(lines);
        }
    }
    tracing::info!("started with {} jobs", machine.state().jobs.len());

    tls::Authority::open_or_create(&home.tls())?;
    let tls = tls::server_config(&home.tls())?;
    let for_moms = listen_for_moms(home)?;
    let for_commands = listen_for_commands(home)
        .with_context(|| format!("cannot listen at {}", home.socket().display()))?;

    let hub = Arc::new(Hub::new(machine, store.reader().clone()));
    let committer = Committer { hub: hub.clone(), store, log, nodes_file: home.nodes() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut committing = tokio::task::spawn_blocking(|| committer.run());
        let served = tokio::select! {
            committed = &mut committing => return committed?,
            served = commands::serve(for_commands, hub.clone()) => served,
            served = moms::serve(for_moms, tls, hub.clone()) => served,
            signalled = stop_signal() => signalled,
        };
        hub.close();
        committing.await?.and(served)
    });
    // A look-up of a user may hang, and is not worth waiting for.
    runtime.shutdown_background();
    outcome
}

fn listen_for_moms(home: &ServerHome) -> Result<TcpListener> {
    let text =
        files::read_optional(&home.address())?.unwrap_or_else(|| format!("0.0.0.0:{DEFAULT_PORT}"));
    let address: SocketAddr = (text.trim().parse())
        .with_context(|| format!("{} must hold ADDRESS:PORT", home.address().display()))?;
    patiently(|| Ok(TcpListener::bind(address)?))
        .with_context(|| format!("cannot listen at {address}"))
}

/// The new socket takes the old one's place in one step: commands give up if they find none.
fn listen_for_commands(home: &ServerHome) -> Result<UnixListener> {
    let new = home.socket().with_extension("new");
    let listener = socket::listen(&new)?;
    let mode = if geteuid().is_root() { 0o666 } else { 0o600 };
    fs::set_permissions(&new, Permissions::from_mode(mode))?;
    fs::rename(new, home.socket())?;
    Ok(listener)
}

/// A server that was just killed gives up its lock a moment before its other files.
fn patiently<T>(take: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 0..20 {
        match take() {
            Ok(taken) => return Ok(taken),
            Err(_) => thread::sleep(Duration::from_millis(50)),
        }
    }
    take()
}

async fn stop_signal() -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Log rotation sends Torque's server this, and it must not be fatal.
    let _hang_up = signal(SignalKind::hangup())?;
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping; jobs go on running");
    Ok(())
}
