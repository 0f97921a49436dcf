//! The MOM's sockets, files and timers, around the agent.

mod diagnosis;
mod errands;
mod examination;
mod factory;
mod health;
mod images;
mod inputs;
mod launches;
mod link;
mod logins;
mod mail;
mod membership;
mod pool;
mod relay;
mod sisters;
mod site;
mod tasks;
mod tunnels;
mod turnover;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use inputs::{Input, Inputs};
use link::Uplink;
use membership::Membership;
use pool::Pool;
use sisters::Peers;
use site::SiteFiles;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::AbortHandle,
    time::{self, Instant},
};
use torsion_proto::{
    DEFAULT_MOM_PORT, PROTOCOL, RunId,
    host::{self, MomHome, PidLock, accounts::Accounts, files, serving, socket},
    wire::{
        node::{Hello, PollRequest, Report, report},
        shepherd::{Notice, Team},
    },
};

use crate::{
    agent::{Action, Agent, Event},
    moment::Moment,
    shepherd::{self, ShepherdId},
    sys,
};

const TIDY_INTERVAL: Duration = Duration::from_secs(45);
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

struct Mom {
    agent: Agent,
    pool: Pool,
    images: images::Images,
    site: SiteFiles,
    accounts: Arc<Accounts>,
    inputs: Inputs,
    peers: Peers,
    polls: HashMap<RunId, AbortHandle>,
    next_heartbeat: Instant,
    uplink: Option<Uplink>,
    health: health::Monitor,
    terminals: tunnels::Terminals,
    started: Moment,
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
    shepherd::survey_cgroups();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(home, mode));
    // A look-up of a user may hang, and is not worth waiting for.
    runtime.shutdown_background();
    outcome
}

async fn serve(home: &MomHome, mode: Mode) -> Result<()> {
    let mut stop = Box::pin(serving::stop_signal()?);
    // Admins send this after editing the configuration, which is read again by itself.
    let _hang_up = signal(SignalKind::hangup())?;
    let (inputs, mut heard) = Inputs::new();
    let for_sisters = serving::listen_for_moms(&home.address(), DEFAULT_MOM_PORT)?;
    let own_address = for_sisters.local_addr()?;
    let site = SiteFiles::read(home, own_address.port(), mode)?;
    let membership = Membership::read(home.tls())?;
    let peers = Peers::new(inputs.clone(), membership.credentials.clone());
    let servers = site.servers()?;
    let pool = Pool::new(home, inputs.clone())?;
    // After the factory has started, so that jobs get the usual limit.
    host::raise_open_file_limit()?;
    let mut mom = Mom {
        agent: Agent::default(),
        pool,
        images: images::Images::default(),
        site,
        accounts: Arc::default(),
        inputs: inputs.clone(),
        peers: peers.clone(),
        polls: HashMap::new(),
        next_heartbeat: Instant::now(),
        uplink: None,
        health: Default::default(),
        terminals: Default::default(),
        started: Moment::now(),
        incarnation: incarnation(home, false)?,
        mode,
    };

    mom.probe_at_start().await;
    // The server starts again any run that the first message does not list, so that message waits
    // until every shepherd has been heard.
    let met = tokio::select! {
        met = mom.pool.recover() => met?,
        () = &mut stop => return Ok(()),
    };
    if met.iter().any(|event| matches!(event, Event::Vanished(_))) {
        mom.incarnation = incarnation(home, true)?;
    }
    met.into_iter().for_each(|event| mom.handle(event));
    let actions = match mode {
        Mode::Serve => mom.agent.handle(Event::Quiet, Moment::now()),
        Mode::Drain => mom.agent.drain(DRAIN_KILL_DELAY, "Job killed: its node was shut down"),
    };
    mom.perform(actions);
    let for_jobs = socket::listen_for_users(&home.socket()).context("cannot listen for jobs")?;
    if mode == Mode::Serve {
        tokio::spawn(health::watch(inputs.clone()));
    }
    tokio::spawn(tasks::serve(for_jobs, inputs.clone(), peers.clone()));
    let server = link::start(home, own_address.ip(), servers, membership, inputs);
    relay::start(home, server, mom.accounts.clone())?;
    let mut sisters = tokio::spawn(peers.serve(for_sisters));

    let mut tidying = time::interval_at(Instant::now() + TIDY_INTERVAL, TIDY_INTERVAL);
    let mut sparing = time::interval_at(Instant::now() + DRAIN_PATIENCE, DRAIN_PATIENCE);
    let patience = time::sleep(DRAIN_PATIENCE);
    tokio::pin!(patience);
    while mode == Mode::Serve || !mom.is_drained(patience.is_elapsed()) {
        tokio::select! {
            Some(input) = heard.recv() => match input {
                Input::Event(event) => mom.handle(*event),
                Input::Closure(run) => run(&mut mom),
                Input::Notice(shepherd, notice) => mom.note(shepherd, *notice),
            },
            () = time::sleep_until(mom.next_heartbeat) => mom.heartbeat(),
            _ = tidying.tick() => {
                mom.peers.close_idle();
                mom.probe_again();
                mom.pool.drop_abandoned_calls();
                mom.polls.retain(|_, poll| !poll.is_finished());
                mom.handle(Event::Quiet);
                sys::trim_memory();
            }
            served = &mut sisters => return served?,
            () = &mut patience, if mode == Mode::Drain && !patience.is_elapsed() => {}
            _ = sparing.tick(), if mode == Mode::Drain => {
                let actions = mom.agent.review_spared(mom.has_server());
                mom.perform(actions);
            }
            () = &mut stop => break,
        }
    }
    if mode == Mode::Drain {
        mom.pool.close().await;
    }
    Ok(())
}

impl Mom {
    fn handle(&mut self, event: Event) {
        let actions = self.agent.handle(event, Moment::now());
        self.perform(actions);
    }

    fn perform(&mut self, actions: Vec<Action>) {
        for action in actions {
            match action {
                Action::Report(state) => {
                    if let Some(id) = state.id.filter(|_| state.end.is_some()) {
                        self.terminals.forget(RunId::from(id).job);
                        self.check_after_job();
                    }
                    self.report(report::Kind::Run(state))
                }
                Action::Command(shepherd, command) => self.pool.command(shepherd, command),
                Action::Hire => self.pool.hire(),
                Action::Dismiss(shepherd) => self.pool.dismiss(shepherd),
                Action::Prepare(id, start) => self.prepare(id, start),
                Action::Heartbeat => self.heartbeat(),
                Action::Discard(order) => self.discard(order),
                Action::Poll { id, team, request, after } => self.poll(id, team, request, after),
            }
        }
    }

    /// In place of any earlier poll of the run.
    fn poll(&mut self, id: RunId, team: Arc<Team>, request: PollRequest, after: Duration) {
        let (peers, inputs) = (self.peers.clone(), self.inputs.clone());
        let poll = tokio::spawn(async move {
            if !after.is_zero() {
                time::sleep(after).await;
            }
            let (began, budget) =
                (Moment::now(), Duration::from_millis(request.budget_millis.into()));
            inputs.tell(Event::Polled(id, peers.poll_below(team, 0, request, budget).await, began));
        });
        self.polls.insert(id, poll.abort_handle()).inspect(AbortHandle::abort);
    }

    fn note(&mut self, shepherd: ShepherdId, mut notice: Notice) {
        self.pool.note(shepherd, &mut notice);
        if let Some(state) = notice.run {
            self.handle(Event::Noticed(shepherd, state));
        }
        for outgoing in notice.outgoing {
            // A node that is draining keeps what it would have passed on.
            let id = outgoing.id.filter(|&id| !self.agent.is_cut_short(id.into()));
            if let (Some(id), Some(mail)) = (id, outgoing.mail) {
                tokio::spawn(mail::carry(
                    id.into(),
                    outgoing.node,
                    mail,
                    self.inputs.clone(),
                    self.peers.clone(),
                ));
            }
        }
    }

    fn heartbeat(&mut self) {
        self.next_heartbeat = Instant::now() + self.agent.timeout().interval();
        let health = self.measure();
        self.report(report::Kind::Health(health));
    }

    fn greet(&mut self, uplink: Uplink) {
        self.uplink = Some(uplink);
        let site = self.site.current();
        let hello = Hello {
            protocol: PROTOCOL,
            name: site.node.clone(),
            incarnation: self.incarnation.clone(),
            runs: self.agent.runs().cloned().collect(),
            health: Some(self.measure()),
            port: site.port.into(),
            draining: self.mode == Mode::Drain,
        };
        self.report(report::Kind::Hello(hello));
        self.list_images();
    }

    /// What is lost for want of a server is made up for by the next greeting.
    fn report(&self, kind: report::Kind) {
        if let Some(uplink) = &self.uplink {
            let _ = uplink.send(Report { kind: Some(kind) });
        }
    }

    fn has_server(&self) -> bool {
        self.uplink.as_ref().is_some_and(|uplink| !uplink.is_closed())
    }

    fn is_drained(&self, is_out_of_patience: bool) -> bool {
        self.agent.runs().all(|run| is_out_of_patience && run.end.is_some())
    }
}

/// Stays the same for as long as the shepherds' records can be trusted to be complete.
fn incarnation(home: &MomHome, lacks_a_record: bool) -> Result<String> {
    let boot = procfs::sys::kernel::random::boot_id().context("cannot read the boot id")?;
    let path = home.shepherds().join("instance");
    let instance = match files::read_optional(&path)?.filter(|_| !lacks_a_record) {
        Some(instance) => instance,
        None => {
            let instance = hex::encode(host::random_bytes::<8>()?);
            files::replace(&path, &instance, 0o600)?;
            instance
        }
    };
    Ok(format!("{boot}/{instance}"))
}
