//! The MOM's connections to its shepherds, and to the factory that makes them.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncWriteExt, BufReader},
    net::UnixStream,
    sync::{Mutex, mpsc, oneshot},
    task::{JoinSet, spawn_blocking},
    time::{sleep, timeout},
};
use torsion_proto::{
    frame,
    host::{self, MomHome, socket},
    wire::{
        shepherd::{Call, Command, Notice, command},
        task,
    },
};

use super::{Inputs, factory::Factory, turnover::Turnover};
use crate::{
    agent::Event,
    shepherd::{ShepherdId, remains},
};

/// Keeps a node that is out of processes or disk from trying again at full speed.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

/// For how long a starting MOM waits for a shepherd before it goes by that one's record.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(2);

type Connection = BufReader<UnixStream>;
type Commands = mpsc::UnboundedReceiver<command::Kind>;

pub struct Pool {
    home: Arc<MomHome>,
    inputs: Inputs,
    factory: Arc<Mutex<Factory>>,
    shepherds: HashMap<ShepherdId, mpsc::UnboundedSender<command::Kind>>,
    pids: HashMap<ShepherdId, i32>,
    calls: HashMap<u64, oneshot::Sender<task::Answer>>,
    calls_made: u64,
    tasks: JoinSet<()>,
    turnover: Turnover,
}

impl Pool {
    pub(super) fn new(home: &MomHome, inputs: Inputs) -> Result<Self> {
        let factory = Arc::new(Mutex::new(
            Factory::start(home).context("cannot start the shepherd factory")?,
        ));
        Ok(Self {
            home: Arc::new(home.clone()),
            inputs,
            factory,
            shepherds: HashMap::new(),
            pids: HashMap::new(),
            calls: HashMap::new(),
            calls_made: 0,
            tasks: JoinSet::new(),
            turnover: Turnover::new(),
        })
    }

    /// Finds the shepherds of an earlier MOM, living or not.
    pub async fn recover(&mut self) -> Result<Vec<Event>> {
        let names =
            fs::read_dir(self.home.shepherds())?.map(|entry| entry.map(|entry| entry.file_name()));
        let names = names.collect::<io::Result<Vec<_>>>()?;
        let ids: HashSet<_> =
            names.iter().filter_map(|name| ShepherdId::from_file_name(name.to_str()?)).collect();
        let mut events = Vec::new();
        for id in ids {
            events.push(self.recover_one(id).await);
            events.extend(
                remains::team_of(&self.home, id).map(|(run, team)| Event::Recalled(run, team)),
            );
        }
        Ok(events)
    }

    async fn recover_one(&mut self, id: ShepherdId) -> Event {
        let (home, commands, inputs) = (self.home.clone(), self.enlist(id), self.inputs.clone());
        let mut finding = Box::pin(find(home.clone(), id));
        loop {
            match timeout(RECOVERY_PATIENCE, &mut finding).await {
                Ok(Err(gone)) => return gone,
                Ok(Ok((connection, mut greeting))) => {
                    let event = met(id, &mut greeting);
                    self.tasks.spawn(attend(home, id, (connection, greeting), commands, inputs));
                    return event;
                }
                Err(_) => tracing::warn!("shepherd {id} does not answer"),
            }
            // With no job at work it may still have a run waiting in its socket, so it is waited for.
            if let Some(run) = remains::peek(&home, id) {
                self.tasks.spawn(async move {
                    let (connection, mut greeting) = match finding.await {
                        Ok(reached) => reached,
                        Err(gone) => return inputs.tell(gone),
                    };
                    inputs.tell(met(id, &mut greeting));
                    attend(home, id, (connection, greeting), commands, inputs).await;
                });
                return Event::MetBusy(id, run, None);
            }
        }
    }

    pub fn hire(&mut self) {
        let id = ShepherdId(u64::from_ne_bytes(host::random_bytes().unwrap_or_default()));
        let commands = self.enlist(id);
        let (home, factory, inputs) =
            (self.home.clone(), self.factory.clone(), self.inputs.clone());
        let need = self.turnover.need_for_another();
        self.tasks.spawn(async move {
            need.await;
            let made = factory.lock().await.make(&home, id).await;
            let why = match made {
                Err(error) => error.to_string(),
                Ok(()) if let Some(reached) = reach(home.clone(), id).await => {
                    inputs.tell(Event::MetIdle(id));
                    return attend(home, id, reached, commands, inputs).await;
                }
                Ok(()) => "it could not write its record or make its cgroup".into(),
            };
            tracing::error!("cannot start a shepherd: {why}");
            sleep(PAUSE_AFTER_FAILURE).await;
            inputs.tell(gone(home, id).await);
            inputs.tell(Event::HiringFailed(format!("a node could not start a shepherd: {why}")));
        });
    }

    pub fn command(&self, id: ShepherdId, command: command::Kind) {
        if let command::Kind::Forget(_) = command {
            self.turnover.note_freed();
        }
        // If it has gone, the agent is about to hear so.
        self.shepherds.get(&id).map(|commands| commands.send(command));
    }

    pub fn call(
        &mut self,
        shepherd: ShepherdId,
        call: task::Call,
    ) -> oneshot::Receiver<task::Answer> {
        let (sender, answer) = oneshot::channel();
        self.calls_made += 1;
        self.calls.insert(self.calls_made, sender);
        self.command(shepherd, command::Kind::Call(Call { id: self.calls_made, call: Some(call) }));
        answer
    }

    /// Takes what is for the pool out of a notice.
    pub fn note(&mut self, shepherd: ShepherdId, notice: &mut Notice) {
        if notice.pid != 0 && self.shepherds.contains_key(&shepherd) {
            self.pids.insert(shepherd, notice.pid);
        }
        for answer in notice.answers.drain(..) {
            // Its caller may have given up.
            let _ = self
                .calls
                .remove(&answer.id)
                .zip(answer.answer)
                .map(|(caller, answer)| caller.send(answer));
        }
    }

    pub fn pid_of(&self, shepherd: ShepherdId) -> Option<i32> {
        self.pids.get(&shepherd).copied()
    }

    pub fn drop_abandoned_calls(&mut self) {
        self.calls.retain(|_, caller| !caller.is_closed());
    }

    pub fn dismiss(&mut self, id: ShepherdId) {
        self.pids.remove(&id);
        // One that is alive clears up after itself, and its record must outlast that.
        if self.shepherds.remove(&id).is_none_or(|commands| commands.is_closed()) {
            remains::erase(&self.home, id);
        }
    }

    /// Hangs up on every shepherd, and waits until they have exited. None may have a running job.
    pub async fn close(&mut self) {
        self.shepherds.clear();
        while self.tasks.join_next().await.is_some() {}
    }

    fn enlist(&mut self, id: ShepherdId) -> Commands {
        while self.tasks.try_join_next().is_some() {}
        let (sender, commands) = mpsc::unbounded_channel();
        self.shepherds.insert(id, sender);
        commands
    }
}

/// The shepherd, or else what it has left, once its job's processes have gone too.
async fn find(home: Arc<MomHome>, id: ShepherdId) -> Result<(Connection, Notice), Event> {
    match reach(home.clone(), id).await {
        Some(reached) => Ok(reached),
        None => Err(gone(home, id).await),
    }
}

/// `None` only if the shepherd has exited.
async fn reach(home: Arc<MomHome>, id: ShepherdId) -> Option<(Connection, Notice)> {
    loop {
        let attempt = async {
            let stream = socket::connect(&id.socket(&home))?;
            stream.set_nonblocking(true)?;
            let mut connection = BufReader::with_capacity(512, UnixStream::from_std(stream)?);
            let notice: Notice = frame::read_async(&mut connection).await?;
            io::Result::Ok((connection, notice))
        };
        match attempt.await {
            Ok(reached) => return Some(reached),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                ) =>
            {
                return None;
            }
            Err(_) => sleep(Duration::from_millis(10)).await,
        }
    }
}

fn met(id: ShepherdId, greeting: &mut Notice) -> Event {
    match greeting.run.take() {
        None => Event::MetIdle(id),
        Some(run) => Event::MetBusy(id, run, greeting.team.take()),
    }
}

async fn gone(home: Arc<MomHome>, id: ShepherdId) -> Event {
    let collected = spawn_blocking(move || remains::collect(&home, id)).await;
    match collected.map_err(Into::into).flatten() {
        Ok(run) => Event::Gone(id, run),
        Err(error) => {
            tracing::error!("the run of shepherd {id}, if it had one, is lost: {error:#}");
            Event::Vanished(id)
        }
    }
}

/// Passes commands and notices along until the shepherd exits, or is dismissed.
async fn attend(
    home: Arc<MomHome>,
    id: ShepherdId,
    (mut connection, greeting): (Connection, Notice),
    mut commands: Commands,
    inputs: Inputs,
) {
    inputs.notice(id, greeting);
    loop {
        let (mut reading, mut writing) = tokio::io::split(connection);
        let hear = async {
            while let Ok(notice) = frame::read_async(&mut reading).await {
                inputs.notice(id, notice);
            }
        };
        let tell = async {
            let encode = |command| frame::encode(&Command { kind: Some(command) });
            while let Some(mut frames) = commands.recv().await.map(encode) {
                // One job's `Forget` and the next one's `Launch` then wake the shepherd once.
                if let Ok(next) = commands.try_recv() {
                    frames.extend(encode(next));
                }
                let _ = writing.write_all(&frames).await;
            }
            let _ = writing.shutdown().await;
            std::future::pending().await
        };
        tokio::select! {
            () = hear => {}
            () = tell => {}
        }
        if commands.is_closed() {
            return;
        }
        // A shepherd also hangs up on a MOM that has been stopped for too long.
        let Some((again, greeting)) = reach(home.clone(), id).await else { break };
        connection = again;
        inputs.notice(id, greeting);
    }
    inputs.tell(gone(home, id).await);
}
