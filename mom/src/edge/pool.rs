//! The MOM's connections to its shepherds, and to the factory that makes them.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{self, Child, Stdio},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    sync::{Mutex, mpsc},
    task::{JoinSet, spawn_blocking},
    time::sleep,
};
use torsion_proto::{
    frame,
    host::{self, MomHome, socket},
    wire::{
        node::RunState,
        shepherd::{Command, Notice, command},
    },
};

use super::Inputs;
use crate::{
    agent::Event,
    shepherd::{ShepherdId, factory, remains},
};

/// Keeps a node that is out of processes or disk from trying again at full speed.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

type Connection = BufReader<UnixStream>;
type Commands = mpsc::UnboundedReceiver<command::Kind>;

pub struct Pool {
    home: Arc<MomHome>,
    inputs: Inputs,
    factory: Arc<Mutex<Factory>>,
    shepherds: HashMap<ShepherdId, mpsc::UnboundedSender<command::Kind>>,
    tasks: JoinSet<()>,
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
            tasks: JoinSet::new(),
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
            events.push(match reach(&self.home, id).await {
                None => gone(self.home.clone(), id).await,
                Some((connection, run)) => {
                    let commands = self.enlist(id);
                    self.tasks.spawn(attend(
                        self.home.clone(),
                        id,
                        connection,
                        commands,
                        self.inputs.clone(),
                    ));
                    Event::Met(id, run)
                }
            });
        }
        Ok(events)
    }

    pub fn hire(&mut self) {
        let id = ShepherdId(u64::from_ne_bytes(host::random_bytes().unwrap_or_default()));
        let commands = self.enlist(id);
        let (home, factory, inputs) =
            (self.home.clone(), self.factory.clone(), self.inputs.clone());
        self.tasks.spawn(async move {
            let made = factory.lock().await.make(&home, id).await;
            let why = match made {
                Err(error) => error.to_string(),
                Ok(()) if let Some((connection, run)) = reach(&home, id).await => {
                    inputs.tell(Event::Met(id, run));
                    return attend(home, id, connection, commands, inputs).await;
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
        // If it has gone, the agent is about to hear so.
        self.shepherds.get(&id).map(|commands| commands.send(command));
    }

    pub fn dismiss(&mut self, id: ShepherdId) {
        self.shepherds.remove(&id);
        remains::erase(&self.home, id);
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

/// `None` only if the shepherd has exited.
async fn reach(home: &MomHome, id: ShepherdId) -> Option<(Connection, Option<RunState>)> {
    loop {
        let attempt = async {
            let stream = socket::connect(&id.socket(home))?;
            stream.set_nonblocking(true)?;
            let mut connection = BufReader::with_capacity(512, UnixStream::from_std(stream)?);
            let notice: Notice = frame::read_async(&mut connection).await?;
            io::Result::Ok((connection, notice.run))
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

async fn gone(home: Arc<MomHome>, id: ShepherdId) -> Event {
    Event::Gone(id, spawn_blocking(move || remains::collect(&home, id)).await.ok().flatten())
}

/// Passes commands and notices along until the shepherd exits, or is dismissed.
async fn attend(
    home: Arc<MomHome>,
    id: ShepherdId,
    mut connection: Connection,
    mut commands: Commands,
    inputs: Inputs,
) {
    let notify = |run: Option<RunState>| {
        run.into_iter().for_each(|run| inputs.tell(Event::Noticed(id, run)))
    };
    loop {
        let (mut reading, mut writing) = tokio::io::split(connection);
        let hear = async {
            while let Ok(Notice { run }) = frame::read_async(&mut reading).await {
                notify(run);
            }
        };
        let tell = async {
            while let Some(command) = commands.recv().await {
                let _ = writing.write_all(&frame::encode(&Command { kind: Some(command) })).await;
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
        let Some((again, run)) = reach(&home, id).await else { break };
        connection = again;
        notify(run);
    }
    inputs.tell(gone(home, id).await);
}

struct Factory {
    process: Child,
    socket: UnixStream,
}

impl Factory {
    fn start(home: &MomHome) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        // This very binary, even if an upgrade has replaced the file.
        let process = process::Command::new("/proc/self/exe")
            .arg0("pbs_mom")
            .args([&format!("--{}", factory::FLAG), "-d"])
            .arg(home.root())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        ours.set_nonblocking(true)?;
        Ok(Self { process, socket: UnixStream::from_std(ours)? })
    }

    async fn make(&mut self, home: &MomHome, id: ShepherdId) -> io::Result<()> {
        if self.process.try_wait()?.is_some() {
            *self = Self::start(home)?;
        }
        self.socket.write_u64(id.0).await?;
        match self.socket.read_u8().await? {
            0 => Ok(()),
            number => Err(io::Error::from_raw_os_error(number.into())),
        }
    }
}
