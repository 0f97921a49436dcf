//! The MOM's sockets, files and timers, around the agent.

mod health;
mod link;
mod pool;
mod site;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use link::Uplink;
use nix::unistd::geteuid;
use pool::Pool;
use site::SiteFiles;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::{self, Instant},
};
use torsion_proto::{
    PROTOCOL, RunId, exit_status,
    host::{
        self, MomHome, PidLock,
        accounts::{Accounts, Who},
        files,
    },
    tls,
    wire::{
        node::{End, Hello, Report, Start, report},
        shepherd::Launch,
    },
};

use crate::{
    agent::{Action, Agent, Event},
    launch::Site,
    shepherd::Cgroup,
};

const HEALTH_INTERVAL: Duration = Duration::from_secs(45);
const DRAIN_KILL_DELAY: u32 = 2;
/// For how long a draining MOM waits for a server; its jobs' ends also stay on disk.
const DRAIN_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Until SIGTERM or SIGINT, which leave the jobs running.
    Serve,
    /// End every job on the node, then exit.
    Drain,
}

/// What the main loop hears from its tasks.
enum Input {
    Event(Event),
    Connected(Uplink),
}

/// What is sent after the main loop has ended is of no more use, and is dropped.
#[derive(Clone)]
struct Inputs(mpsc::UnboundedSender<Input>);

impl Inputs {
    fn tell(&self, event: Event) {
        let _ = self.0.send(Input::Event(event));
    }

    fn connected(&self, uplink: Uplink) {
        let _ = self.0.send(Input::Connected(uplink));
    }
}

struct Mom {
    agent: Agent,
    pool: Pool,
    site: SiteFiles,
    accounts: Arc<Accounts>,
    inputs: Inputs,
    uplink: Option<Uplink>,
    incarnation: String,
    mode: Mode,
}

pub fn run(home: &MomHome, mode: Mode) -> Result<()> {
    // Owners must be able to reach their scripts and output, but not to list others'.
    files::create_directory(home.root(), 0o755)?;
    for directory in [home.private(), home.jobs(), home.spool()] {
        files::create_directory(&directory, 0o751)?;
    }
    files::create_directory(&home.aux(), 0o755)?;
    files::create_directory(&home.undelivered(), 0o1777)?;
    files::create_directory(&home.shepherds(), 0o700)?;
    let _lock = PidLock::acquire(&home.lock())?;
    if let Err(why) = Cgroup::parent() {
        tracing::warn!("jobs get no cgroup, and are followed by descent alone: {why:#}");
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(home, mode));
    // A look-up of a user may hang, and is not worth waiting for.
    runtime.shutdown_background();
    outcome
}

async fn serve(home: &MomHome, mode: Mode) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Admins send this after editing the configuration, which is read again by itself.
    let _hang_up = signal(SignalKind::hangup())?;
    let (sender, mut heard) = mpsc::unbounded_channel();
    let inputs = Inputs(sender);
    let (site, tls) = (SiteFiles::read(home)?, tls::node_config(&home.tls())?);
    let servers = site.servers()?;
    let pool = Pool::new(home, inputs.clone())?;
    // After the factory has started, so that jobs get the usual limit.
    host::raise_open_file_limit()?;
    let (agent, accounts, incarnation) = (Agent::default(), Arc::default(), incarnation(home)?);
    let mut mom = Mom {
        agent,
        pool,
        site,
        accounts,
        inputs: inputs.clone(),
        uplink: None,
        incarnation,
        mode,
    };

    // The server starts again any run that the first message does not list, so that message waits
    // until every shepherd has been heard.
    for event in mom.pool.recover().await? {
        mom.handle(event);
    }
    let actions = match mode {
        Mode::Serve => mom.agent.handle(Event::Quiet),
        Mode::Drain => mom.agent.drain(DRAIN_KILL_DELAY, "Job killed: its node was shut down"),
    };
    mom.perform(actions);
    tokio::spawn(link::keep_connected(servers, tls, inputs));

    let mut health = time::interval_at(Instant::now() + HEALTH_INTERVAL, HEALTH_INTERVAL);
    let patience = time::sleep(DRAIN_PATIENCE);
    tokio::pin!(patience);
    while mode == Mode::Serve || !mom.is_drained(patience.is_elapsed()) {
        tokio::select! {
            Some(input) = heard.recv() => match input {
                Input::Event(event) => mom.handle(event),
                Input::Connected(uplink) => mom.greet(uplink),
            },
            _ = health.tick() => {
                mom.report(report::Kind::Health(health::measure()));
                mom.handle(Event::Quiet);
            }
            () = &mut patience, if mode == Mode::Drain && !patience.is_elapsed() => {}
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    if mode == Mode::Drain {
        mom.pool.close().await;
    }
    Ok(())
}

impl Mom {
    fn handle(&mut self, event: Event) {
        let actions = self.agent.handle(event);
        self.perform(actions);
    }

    fn perform(&mut self, actions: Vec<Action>) {
        for action in actions {
            match action {
                Action::Report(state) => self.report(report::Kind::Run(state)),
                Action::Command(shepherd, command) => self.pool.command(shepherd, command),
                Action::Hire => self.pool.hire(),
                Action::Dismiss(shepherd) => self.pool.dismiss(shepherd),
                Action::Prepare(id, start) => self.prepare(id, start),
            }
        }
    }

    fn prepare(&mut self, id: RunId, start: Box<Start>) {
        let (site, accounts, inputs) =
            (self.site.current(), self.accounts.clone(), self.inputs.clone());
        tokio::spawn(async move {
            let launch =
                launch_for(*start, &site, &accounts).await.map_err(|(exit_status, why)| End {
                    exit_status,
                    comment: format!("Job cannot be started on node {}: {why}", site.node),
                    ..End::default()
                });
            inputs.tell(Event::Prepared(id, launch.map(Box::new)));
        });
    }

    fn greet(&mut self, uplink: Uplink) {
        self.uplink = Some(uplink);
        let hello = Hello {
            protocol: PROTOCOL,
            name: self.site.current().node.clone(),
            incarnation: self.incarnation.clone(),
            runs: self.agent.runs().cloned().collect(),
            health: Some(health::measure()),
            port: 0,
            draining: self.mode == Mode::Drain,
        };
        self.report(report::Kind::Hello(hello));
    }

    /// What is lost for want of a server is made up for by the next greeting.
    fn report(&self, kind: report::Kind) {
        if let Some(uplink) = &self.uplink {
            let _ = uplink.send(Report { kind: Some(kind) });
        }
    }

    fn is_drained(&self, is_out_of_patience: bool) -> bool {
        self.agent.runs().all(|run| is_out_of_patience && run.end.is_some())
    }
}

/// An error is the job's exit status, and the reason.
async fn launch_for(
    start: Start,
    site: &Site,
    accounts: &Accounts,
) -> Result<Launch, (i32, String)> {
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

/// Stays the same for as long as the shepherds' records can be trusted to be complete.
fn incarnation(home: &MomHome) -> Result<String> {
    let boot = procfs::sys::kernel::random::boot_id().context("cannot read the boot id")?;
    let path = home.shepherds().join("instance");
    let instance = match files::read_optional(&path)? {
        Some(instance) => instance,
        None => {
            let instance = hex::encode(host::random_bytes::<8>()?);
            files::replace(&path, &instance, 0o600)?;
            instance
        }
    };
    Ok(format!("{boot}/{instance}"))
}
