//! Nodes that run nothing. Each has its own certificate, address and connection, and says what a
//! real MOM would, as often. Its jobs go on until they are ended from here, or by the server.

use std::{
    collections::{BTreeMap, HashMap},
    error::Error,
    net::Ipv4Addr,
    sync::{Arc, Mutex, MutexGuard, mpsc},
    thread,
    time::{Duration, Instant},
};

use tokio::{
    net::TcpSocket,
    runtime::{self, Handle},
    sync::{mpsc::UnboundedSender, oneshot, watch},
    time::{interval_at, sleep, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use torsion_client::Client;
use torsion_proto::{
    DEFAULT_MOM_PORT, PROTOCOL, RunId, VERSION, exit_status,
    host::{self, leader::spread},
    limits,
    silence::NodeTimeout,
    tls::{
        self, Credentials,
        enrolment::{Candidate, Token},
    },
    wire::{
        batch::{reply, request},
        membership::{Nothing, Petition, hosts_client::HostsClient, petition},
        node::{
            End, Health, Hello, Report, RunState, Usage, nodes_client::NodesClient, order, report,
        },
        replication::{Interest, servers_client::ServersClient},
    },
};

use super::CORES;
use crate::wait_until;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const USAGE_INTERVAL: Duration = Duration::from_secs(10);
const MEMORY: u64 = 128 << 30;
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);

pub struct Moms {
    fleet: Arc<Fleet>,
    runtime: Handle,
    /// Their thread ends when this is dropped.
    _alive: oneshot::Sender<()>,
}

/// What a run's first node has been told, and when.
#[derive(Debug, Clone, Copy)]
pub enum Heard {
    Start(RunId, Instant),
    /// Its end is stored.
    Forget(RunId),
}

#[derive(Default)]
struct Fleet {
    state: Mutex<State>,
    redial: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    nodes: Vec<Node>,
    /// The nodes of each run that has not ended, the first one first.
    running: BTreeMap<RunId, Vec<usize>>,
    places: HashMap<String, usize>,
    ends_at_once: bool,
    listener: Option<mpsc::Sender<Heard>>,
}

#[derive(Default)]
struct Node {
    /// With whether this is its first node.
    runs: BTreeMap<RunId, (RunState, bool)>,
    uplink: Option<UnboundedSender<Report>>,
    has_lease: bool,
}

struct Mom {
    fleet: Arc<Fleet>,
    place: usize,
    name: String,
    credentials: Credentials,
    born: Instant,
}

impl Moms {
    pub(super) fn start() -> Self {
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (handle, (_alive, dropped)) = (runtime.handle().clone(), oneshot::channel());
        thread::spawn(move || runtime.block_on(dropped));
        Self { fleet: Arc::default(), runtime: handle, _alive }
    }

    /// By a token, as `torsion token` and `torsion join` do it.
    pub(super) fn enrol(&self, client: &mut Client, name: &str) {
        let secret = host::random_bytes().unwrap();
        let invite = petition::Invite {
            digest: tls::digest(&secret).to_vec().into(),
            hosts: vec![name.into()],
            seconds: 3600,
            ..Default::default()
        };
        let petition = Petition { kind: Some(petition::Kind::Invite(invite)) };
        let answer = client.ask(request::Kind::Membership(petition)).unwrap();
        let reply::Kind::Roster(roster) = answer else { panic!("{answer:?}") };
        let token = Token { authority: roster.authority[..].try_into().unwrap(), secret };
        let servers: Vec<_> = host::server_list(&roster.address).collect();
        let candidate = Candidate::with_token(&token, name, CORES).unwrap();
        let papers = self.runtime.block_on(candidate.apply(&servers[0])).unwrap();
        let credentials = Credentials::of_server(&candidate.certified(papers).unwrap()).unwrap();

        let mut state = self.fleet.state();
        let (place, fleet) = (state.nodes.len(), self.fleet.clone());
        state.nodes.push(Node::default());
        state.places.insert(name.into(), place);
        let mom = Mom { fleet, place, name: name.into(), credentials, born: Instant::now() };
        self.runtime.spawn(mom.keep_connected(servers));
    }

    /// Until each has a lease on its present connection.
    pub fn await_all(&self) {
        wait_until("the nodes", || self.fleet.state().nodes.iter().all(|node| node.has_lease));
    }

    /// All drop their connections, and dial again.
    pub fn redial(&self) {
        self.fleet.state().nodes.iter_mut().for_each(|node| node.has_lease = false);
        self.fleet.redial.send_replace(());
    }

    /// In place of any earlier listener.
    pub fn listen(&self) -> mpsc::Receiver<Heard> {
        let (listener, heard) = mpsc::channel();
        self.fleet.state().listener = Some(listener);
        heard
    }

    pub fn running(&self) -> Vec<RunId> {
        self.fleet.state().running.keys().copied().collect()
    }

    /// On all of its nodes at once, with status 0.
    pub fn end(&self, run: RunId) {
        self.fleet.state().end(run, 0);
    }

    /// Whether the jobs that start from now on end as soon as they have.
    pub fn end_at_once(&self, at_once: bool) {
        self.fleet.state().ends_at_once = at_once;
    }
}

impl Fleet {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    fn obey(&mut self, place: usize, order: order::Kind) {
        let node = &mut self.nodes[place];
        let heard = match order {
            order::Kind::Lease(_) => return node.has_lease = true,
            order::Kind::Start(start) => {
                let (id, is_first) = (RunId::from(start.id.unwrap()), start.own_node == 0);
                let usage = Some(Usage { session: 1, ..Usage::default() });
                node.runs
                    .insert(id, (RunState { id: start.id, usage, ..<_>::default() }, is_first));
                if is_first {
                    let places = start.hosts.iter().map(|host| self.places[&host.name]);
                    self.running.insert(id, places.collect());
                }
                match self.ends_at_once {
                    true => self.end_part(place, id, 0),
                    false => self.nodes[place].tell_of(id),
                }
                is_first.then(|| Heard::Start(id, Instant::now()))
            }
            order::Kind::Stop(stop) => {
                let id = stop.id.unwrap().into();
                self.end(id, exit_status::TERMINATED);
                return self.end_part(place, id, exit_status::TERMINATED);
            }
            order::Kind::Forget(id) => {
                let first = node.runs.remove(&id.into()).filter(|(_, is_first)| *is_first);
                first.map(|_| Heard::Forget(id.into()))
            }
            _ => None,
        };
        if let Some((listener, heard)) = self.listener.as_ref().zip(heard) {
            // It may have heard enough.
            let _ = listener.send(heard);
        }
    }

    fn end(&mut self, id: RunId, exit_status: i32) {
        for place in self.running.remove(&id).unwrap_or_default() {
            self.end_part(place, id, exit_status);
        }
    }

    fn end_part(&mut self, place: usize, id: RunId, exit_status: i32) {
        let Some((run, is_first)) = self.nodes[place].runs.get_mut(&id) else { return };
        run.end.get_or_insert(End { exit_status, ..End::default() });
        if *is_first {
            self.running.remove(&id);
        }
        self.nodes[place].tell_of(id);
    }
}

impl Node {
    fn tell(&self, kind: report::Kind) {
        if let Some(uplink) = &self.uplink {
            // If the connection has gone, the next greeting says it all.
            let _ = uplink.send(Report { kind: Some(kind) });
        }
    }

    fn tell_of(&self, id: RunId) {
        self.tell(report::Kind::Run(self.runs[&id].0.clone()));
    }

    fn tell_of_usage(&mut self) {
        for usage in self.runs.values_mut().flat_map(|(run, _)| &mut run.usage) {
            usage.wall_millis += USAGE_INTERVAL.as_millis() as u64;
            usage.cpu_millis = usage.wall_millis;
        }
        self.runs.keys().for_each(|&id| self.tell_of(id));
    }
}

impl Mom {
    async fn keep_connected(self, servers: Vec<String>) {
        let (mut pause, mut redial) = (SHORTEST_PAUSE, self.fleet.redial.subscribe());
        for server in servers.iter().cycle() {
            let mut has_joined = false;
            tokio::select! {
                biased;
                _ = redial.changed() => {}
                _ = self.converse(server, &mut has_joined) => {}
            }
            self.with_node(|node| (node.uplink, node.has_lease) = (None, false));
            pause = if has_joined { SHORTEST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
            sleep(spread(pause)).await;
        }
    }

    async fn converse(&self, server: &str, has_joined: &mut bool) -> Result<(), Box<dyn Error>> {
        let (socket, address) = (TcpSocket::new_v4()?, server.parse()?);
        socket.bind((Ipv4Addr::from(FIRST_ADDRESS.to_bits() + self.place as u32), 0).into())?;
        let socket = timeout(CONNECT_LIMIT, socket.connect(address)).await??;
        let channel = timeout(CONNECT_LIMIT, self.credentials.greet_server(socket)).await??;
        let standings = ServersClient::new(channel.clone()).watch(Interest { seconds: 10 }).await?;
        let standing = standings.into_inner().message().await?;
        standing.filter(|standing| standing.is_leading).ok_or("it does not lead")?;

        let (uplink, reports) = tokio::sync::mpsc::unbounded_channel();
        self.with_node(|node| {
            node.uplink = Some(uplink);
            node.tell(report::Kind::Hello(self.hello(node)));
        });
        let mut nodes =
            NodesClient::new(channel.clone()).max_decoding_message_size(limits::MESSAGE_BYTES);
        let mut orders = nodes.join(UnboundedReceiverStream::new(reports)).await?.into_inner();
        *has_joined = true;
        let mut revocations = HostsClient::new(channel).follow(Nothing {}).await?.into_inner();
        // Real nodes did not all start in the same few seconds.
        let [mut heartbeats, mut samples] = [NodeTimeout::default().interval(), USAGE_INTERVAL]
            .map(|period| {
                interval_at((Instant::now() + period.mul_f64(fastrand::f64())).into(), period)
            });
        loop {
            tokio::select! {
                order = orders.message() => {
                    let order = order?.and_then(|order| order.kind).ok_or("the server has gone")?;
                    self.fleet.state().obey(self.place, order);
                }
                list = revocations.message() => drop(list?.ok_or("the server has gone")?),
                _ = heartbeats.tick() => {
                    self.with_node(|node| node.tell(report::Kind::Health(self.health())));
                }
                _ = samples.tick() => self.with_node(Node::tell_of_usage),
            }
        }
    }

    fn with_node(&self, work: impl FnOnce(&mut Node)) {
        work(&mut self.fleet.state().nodes[self.place]);
    }

    fn hello(&self, node: &Node) -> Hello {
        Hello {
            protocol: PROTOCOL,
            name: self.name.clone(),
            incarnation: format!("{:032x}", self.place),
            runs: node.runs.values().map(|(run, _)| run.clone()).collect(),
            health: Some(self.health()),
            port: DEFAULT_MOM_PORT.into(),
            ..Hello::default()
        }
    }

    fn health(&self) -> Health {
        Health {
            uname: host::uname(),
            cpus: CORES,
            memory_bytes: MEMORY,
            available_memory_bytes: MEMORY,
            version: VERSION.into(),
            sent_at: 1 + self.born.elapsed().as_millis() as u64,
            node_timeout: NodeTimeout::default().0,
            ..Health::default()
        }
    }
}
