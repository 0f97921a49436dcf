//! Finding the server that leads. A host keeps a quiet call open to each server, and a new leader
//! announces itself on that, so no one has to notice that the old one has fallen silent.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::{
    net::TcpStream,
    sync::watch,
    task::{JoinHandle, spawn_blocking},
    time::{sleep, timeout},
};
use tonic::{Streaming, transport::Channel};

use super::files;
use crate::{
    Code, Refusal,
    tls::Credentials,
    wire::{
        membership::Server,
        replication::{Interest, Standing, servers_client::ServersClient},
    },
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// Of the times that a server should have spoken, before it counts as gone.
const MISSED: u32 = 4;
/// No election takes this long.
const LASTING: Duration = Duration::from_secs(5);

/// Orders all the leaders that a cluster has had. A single server's is the least.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reign {
    founded: i64,
    term: u64,
}

#[derive(Clone)]
pub struct Leader {
    pub id: u64,
    pub address: String,
    pub channel: Channel,
}

#[derive(Default)]
pub struct View {
    pub leader: Option<Leader>,
    /// The latest that has been heard of.
    pub reign: Reign,
    pub servers: Vec<Server>,
    revision: (i64, u64),
    /// Those of `servers`, or what is remembered of them from before this process.
    addresses: Vec<String>,
    /// By address.
    answering: BTreeMap<String, Answerer>,
    leaderless_since: Option<Instant>,
}

struct Answerer {
    id: u64,
    is_elected: bool,
}

#[derive(Clone)]
pub struct Finder(Arc<Shared>);

struct Shared {
    credentials: Credentials,
    configured: Vec<String>,
    /// Between words from each server.
    seconds: u32,
    view: watch::Sender<View>,
}

impl Standing {
    fn reign(&self) -> Reign {
        Reign { founded: self.founded, term: self.term }
    }
}

impl View {
    fn hear(&mut self, address: &str, channel: &Channel, standing: Standing) {
        let Standing { id, is_elected, .. } = standing;
        self.answering.insert(address.into(), Answerer { id, is_elected });
        if !standing.is_leading {
            self.depose(address);
        } else if standing.reign() > self.reign
            || (standing.reign() == self.reign && self.leader.is_none())
        {
            let (address, channel) = (address.into(), channel.clone());
            self.leader = Some(Leader { id, address, channel });
            (self.reign, self.leaderless_since) = (standing.reign(), None);
        }
        if (standing.founded, standing.revision) > self.revision {
            self.revision = (standing.founded, standing.revision);
            self.addresses = standing.servers.iter().map(|one| one.address.clone()).collect();
            self.servers = standing.servers;
        }
    }

    fn depose(&mut self, address: &str) {
        if self.leader.take_if(|leader| leader.address == address).is_some() {
            self.leaderless_since = Some(Instant::now());
        }
    }

    /// What to tell a command while several servers have no leader.
    pub fn trouble(&self) -> Option<Refusal> {
        let since = self.leaderless_since.filter(|_| !self.servers.is_empty())?;
        let is_silent = |server: &&Server| !self.answering.values().any(|it| it.id == server.id);
        let mut silent: Vec<_> = self.servers.iter().filter(is_silent).map(|s| &*s.name).collect();
        silent.sort_unstable();
        let (all, will_last) = (self.servers.len(), since.elapsed() > LASTING);
        let has_majority = all - silent.len() > all / 2;
        if self.answering.values().any(|it| it.is_elected) {
            return Some(Code::Busy.because("the new leader is loading the queue"));
        }
        if has_majority && !will_last {
            return Some(Code::Busy.because("the servers are choosing a leader"));
        }
        let no_majority = |want: &str| {
            let needed = all / 2 + 1;
            format!(
                "no majority: {needed} of the {all} servers must be up{want}; running jobs go on"
            )
        };
        let names = silent.join(", ");
        let why = if !has_majority {
            no_majority(&format!(", and this host cannot reach {names}"))
        } else if silent.is_empty() {
            no_majority(" and reach each other, and they have found no leader")
        } else {
            format!("no leader among the servers that this host reaches, which are all but {names}")
        };
        Some(Refusal { will_last, ..Code::Busy.because(why) })
    }
}

impl Finder {
    /// `file` remembers the servers, since all of those `configured` may be gone one day.
    pub fn start(
        credentials: Credentials,
        configured: Vec<String>,
        file: PathBuf,
        seconds: u32,
    ) -> Self {
        let remembered = files::read_optional(&file).ok().flatten().unwrap_or_default();
        let view = watch::Sender::new(View {
            addresses: super::server_list(&remembered).collect(),
            leaderless_since: Some(Instant::now()),
            ..View::default()
        });
        let finder = Self(Arc::new(Shared { credentials, configured, seconds, view }));
        tokio::spawn(finder.clone().watch_all(file));
        finder
    }

    pub fn view(&self) -> watch::Receiver<View> {
        self.0.view.subscribe()
    }

    /// The leader, or while there is none, each server in turn.
    pub fn address(&self, attempt: usize) -> String {
        let leader = self.0.view.borrow().leader.as_ref().map(|leader| leader.address.clone());
        let all = self.addresses();
        leader.or_else(|| all.get(attempt % all.len().max(1)).cloned()).unwrap_or_default()
    }

    /// Ends when a leader is known that is later than `reign`.
    pub async fn successor(&self, reign: Reign) {
        let _ = self.view().wait_for(|view| view.reign > reign && view.leader.is_some()).await;
    }

    /// Whether an order in this `term`, from the leader of `reign`, is from a deposed one.
    pub fn is_past(&self, reign: Reign, term: u64) -> bool {
        Reign { term, ..reign } < self.0.view.borrow().reign.max(reign)
    }

    /// `None` unless the server on this channel is the one to obey.
    pub async fn confirm(&self, channel: &Channel) -> Result<Option<Reign>> {
        let standing = next(&mut self.subscribe(channel).await?).await?;
        let (reign, is_leading) = (standing.reign(), standing.is_leading);
        if standing.id == 0 {
            self.0.view.send_modify(|view| *view = View::default());
            return Ok(Some(reign));
        }
        self.0.view.send_modify(|view| {
            if view.addresses.is_empty() {
                view.addresses = standing.servers.into_iter().map(|one| one.address).collect();
                view.leaderless_since = Some(Instant::now());
            }
        });
        Ok((is_leading && !self.is_past(reign, reign.term)).then_some(reign))
    }

    fn addresses(&self) -> Vec<String> {
        let (view, configured) = (self.0.view.borrow(), &self.0.configured);
        let others = view.addresses.iter().filter(|address| !configured.contains(address));
        configured.iter().chain(others).cloned().collect()
    }

    async fn watch_all(self, file: PathBuf) {
        let (mut view, mut watchers) = (self.view(), HashMap::<String, JoinHandle<()>>::new());
        let mut saved = view.borrow().addresses.clone();
        loop {
            let learnt = view.borrow_and_update().addresses.clone();
            // A single server is not watched.
            let wanted = if learnt.is_empty() { Vec::new() } else { self.addresses() };
            for (address, watcher) in watchers.extract_if(|address, _| !wanted.contains(address)) {
                watcher.abort();
                self.lose(&address);
            }
            for address in wanted {
                let watch = |address: &String| tokio::spawn(self.clone().watch(address.clone()));
                watchers.entry(address).or_insert_with_key(watch);
            }
            if learnt != saved {
                saved = learnt.clone();
                let file = file.clone();
                spawn_blocking(move || match learnt.is_empty() {
                    true => drop(fs::remove_file(file)),
                    false => files::replace(&file, learnt.join("\n") + "\n", 0o644)
                        .unwrap_or_else(|error| tracing::warn!("{error:#}")),
                })
                .await
                .unwrap_or_default();
            }
            if view.changed().await.is_err() {
                return;
            }
        }
    }

    async fn watch(self, address: String) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let _ = self.listen(&address).await;
            let had_answered = self.lose(&address);
            pause = if had_answered { SHORTEST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
            sleep(spread(pause)).await;
        }
    }

    async fn listen(&self, address: &str) -> Result<()> {
        let patience = Duration::from_secs((self.0.seconds * MISSED).into());
        let socket = timeout(CONNECT_LIMIT, TcpStream::connect(address)).await??;
        let channel = timeout(patience, self.0.credentials.greet_server(socket)).await??;
        let mut standings = timeout(patience, self.subscribe(&channel)).await??;
        let mut led = None;
        loop {
            let standing = tokio::select! {
                standing = timeout(patience, next(&mut standings)) => standing??,
                // This connection has ended with its lead, and if it was cut off, nothing says so.
                () = self.successor(led.unwrap_or_default()), if led.is_some() => return Ok(()),
            };
            led = standing.is_leading.then(|| standing.reign());
            ensure!(standing.id != 0, "it is a single server");
            self.0.view.send_modify(|view| view.hear(address, &channel, standing));
        }
    }

    /// Returns whether it had been answering.
    fn lose(&self, address: &str) -> bool {
        self.0.view.send_if_modified(|view| {
            view.depose(address);
            view.answering.remove(address).is_some()
        })
    }

    async fn subscribe(&self, channel: &Channel) -> Result<Streaming<Standing>> {
        let mut client = ServersClient::new(channel.clone());
        Ok(client.watch(Interest { seconds: self.0.seconds }).await?.into_inner())
    }
}

async fn next(standings: &mut Streaming<Standing>) -> Result<Standing> {
    standings.message().await?.context("the server has closed the connection")
}

/// Between half of `pause` and all of it, so that a whole cluster does not dial in the same instant.
pub fn spread(pause: Duration) -> Duration {
    let [chance] = super::random_bytes().unwrap_or([u8::MAX]);
    pause / 2 + pause * u32::from(chance) / 512
}
