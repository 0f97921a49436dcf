//! This server's lead in one term: committing through the log, and changing who the servers are.

use std::{collections::BTreeSet, time::Duration};

use openraft::{
    ChangeMembers, Instant, RaftMetrics, ReadPolicy, async_runtime::WatchReceiver,
    impls::ProgressResponder,
};
use prost::Message;
use tokio::time::{sleep, timeout};
use torsion_proto::{
    Code, Refusal, host,
    wire::{
        membership::{Server, ServerStatus, server_status::Role},
        replication as wire,
    },
};

use super::{
    Doors, Entrance, Replica,
    types::{Step, Types},
};

/// Without word from a majority for this long, the others have chosen a new leader if they can.
const SILENCE: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(50);
/// A new server votes once it lacks no more entries than this.
const CAUGHT_UP: u64 = 100;
const MOST_SERVERS: usize = 7;
const HANDOVER_LIMIT: Duration = Duration::from_secs(1);

type Metrics = RaftMetrics<Types>;

/// What was being committed may or may not be.
#[derive(Debug, thiserror::Error)]
#[error("this server no longer leads")]
pub struct Deposed;

#[derive(Clone)]
pub struct Leadership {
    pub replica: Replica,
    pub term: u64,
}

impl Replica {
    /// Ends when this server leads, and its store holds all that can ever be committed so far.
    pub async fn next_leadership(&self) -> Leadership {
        let mut metrics = self.raft.metrics();
        loop {
            let term = metrics.borrow_and_update().current_term;
            let leadership = Leadership { replica: self.clone(), term };
            // Behind anything that is left from an earlier tenure in the same term.
            if leadership.holds() {
                self.standing.send_modify(|own| own.is_elected = true);
                match leadership.commit(wire::Step::default()).await {
                    Ok(()) => return leadership,
                    Err(Deposed) => leadership.close(),
                }
            }
            if metrics.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}

/// Since the last heartbeat was sent that this server has answered.
fn silence_of(now: &Metrics, id: &u64) -> Option<Duration> {
    now.heartbeat.as_ref().and_then(|all| *all.get(id)?).map(|at| at.elapsed())
}

fn stored_by(now: &Metrics, id: &u64) -> Option<u64> {
    now.replication.as_ref().and_then(|all| *all.get(id)?).map(|id| id.index)
}

impl Leadership {
    fn metrics<T>(&self, look: impl FnOnce(&Metrics) -> T) -> T {
        look(&self.replica.raft.metrics().borrow_watched())
    }

    fn holds(&self) -> bool {
        self.metrics(|now| {
            let is_heard = now.last_quorum_acked.is_some_and(|at| at.elapsed() < SILENCE);
            now.running_state.is_ok()
                && now.state.is_leader()
                && now.current_term == self.term
                && (is_heard || now.membership_config.voter_ids().eq([now.id]))
        })
    }

    pub async fn ended(&self) -> Deposed {
        while self.holds() {
            sleep(LOOK_AGAIN).await;
        }
        Deposed
    }

    /// Tries again for as long as it leads: openraft refuses while a majority is slow to answer.
    async fn persist<F: Future<Output = bool>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<(), Deposed> {
        let attempts = async {
            while !attempt().await {
                sleep(LOOK_AGAIN).await;
            }
        };
        tokio::select! {
            biased;
            () = attempts => Ok(()),
            deposed = self.ended() => Err(deposed),
        }
    }

    /// Returns once a majority has the step, and this server's store. It goes into the log in this
    /// term or never. A leader drops no entry of its own, so one that it refuses is not there.
    pub async fn commit(&self, step: wire::Step) -> Result<(), Deposed> {
        let step = Step(step.encode_to_vec().into());
        self.persist(|| async {
            let (responder, answer) = ProgressResponder::complete_only();
            let leader = openraft::type_config::alias::CommittedLeaderIdOf::<Types>::new(self.term);
            let write = self.replica.raft.write(step.clone()).with_leader(leader);
            write.responder(responder).await.is_ok() && matches!(answer.await, Ok(Ok(_)))
        })
        .await
    }

    /// Returns once a majority has said, since this call, that there is no later leader. It rests
    /// on no clock.
    pub async fn confirm(&self) -> Result<(), Deposed> {
        self.persist(|| async {
            let read = self.replica.raft.get_read_linearizer(ReadPolicy::ReadIndex).await;
            read.is_ok_and(|read| read.read_log_id().committed_leader_id().term == self.term)
        })
        .await
    }

    /// Lets callers in, and has them told so, until `close`.
    pub fn open(&self) -> Entrance {
        let (doors, entrance) = Doors::new();
        *self.replica.doors.lock() = Some(doors);
        (self.replica.standing).send_modify(|own| (own.is_leading, own.term) = (true, self.term));
        entrance
    }

    pub fn close(&self) {
        self.replica.standing.send_modify(|own| (own.is_leading, own.is_elected) = (false, false));
        *self.replica.doors.lock() = None;
    }

    pub fn roll(&self) -> Vec<ServerStatus> {
        let applied = self.replica.applier.position.borrow().applied.map(|id| id.index);
        let mut roll: Vec<_> = self.metrics(|now| {
            let voters: BTreeSet<_> = now.membership_config.voter_ids().collect();
            let status = |(id, server): (&u64, &Server)| {
                let silence = silence_of(now, id);
                let role = match () {
                    () if *id == now.id => Role::Leader,
                    () if silence.is_none_or(|silence| silence > SILENCE) => Role::Silent,
                    () if voters.contains(id) => Role::Follower,
                    () => Role::Joining,
                };
                let stored = if *id == now.id { applied } else { stored_by(now, id) };
                ServerStatus {
                    server: Some(Server { key: Default::default(), ..server.clone() }),
                    role: role.into(),
                    is_voter: voters.contains(id),
                    term: self.term,
                    stored,
                    silent_seconds: silence.map(|silence| silence.as_secs()),
                }
            };
            now.membership_config.nodes().map(status).collect()
        });
        roll.sort_by_cached_key(|status| status.server.as_ref().map(|server| server.name.clone()));
        roll
    }

    pub fn servers(&self) -> Vec<Server> {
        self.metrics(|now| now.membership_config.nodes().map(|(_, one)| one.clone()).collect())
    }

    /// It gets the log at once, and a vote when it has caught up.
    pub async fn add(&self, server: Server) -> Result<(), Refusal> {
        let servers = self.servers();
        let clash = |old: &&Server| {
            old.id == server.id
                || old.address == server.address
                || old.name.eq_ignore_ascii_case(&server.name)
        };
        match servers.iter().find(clash) {
            Some(old) if *old == server => return self.confirm().await.map_err(busy),
            Some(Server { name, address, .. }) => {
                return Err(Code::InvalidRequest.because(format!(
                    "{name} is a server already, at {address}; to replace it, first run: torsion \
                     servers remove {name}"
                )));
            }
            None if servers.len() >= MOST_SERVERS => {
                let why = format!("a cluster has at most {MOST_SERVERS} servers");
                return Err(Code::InvalidRequest.because(why));
            }
            None => {}
        }
        tracing::info!("server {} joins, at {}", server.name, server.address);
        self.change(ChangeMembers::AddNodes([(server.id, server)].into())).await
    }

    pub async fn remove(&self, name: &str) -> Result<(), Refusal> {
        let is_it = |status: &ServerStatus| {
            status.server.as_ref().is_some_and(|server| host::is_same(&server.name, name))
        };
        let named: Vec<_> = self.roll().into_iter().filter(is_it).collect();
        let (server, is_voter) = match &named[..] {
            [ServerStatus { server: Some(server), is_voter, .. }] => (server, *is_voter),
            [] => return Ok(()),
            _ => return Err(Code::InvalidRequest.because("several servers have that name")),
        };
        if !self.has_majority_without(server.id).await {
            return Err(Code::InvalidRequest.because(format!(
                "without {name}, too few servers would be up to make a majority"
            )));
        }
        tracing::info!("server {} is being removed", server.name);
        let ids = BTreeSet::from([server.id]);
        let remove =
            if is_voter { ChangeMembers::RemoveVoters } else { ChangeMembers::RemoveNodes };
        self.change(remove(ids)).await
    }

    /// Only answers from now on count: with one that has just been lost, the change would never end.
    async fn has_majority_without(&self, leaver: u64) -> bool {
        let asked = std::time::Instant::now();
        let is_majority = |now: &Metrics| {
            let voters: Vec<_> =
                now.membership_config.voter_ids().filter(|&id| id != leaver).collect();
            let since = asked.elapsed();
            let is_up =
                |id: &&u64| **id == now.id || silence_of(now, id).is_some_and(|it| it < since);
            voters.iter().filter(is_up).count() > voters.len() / 2
        };
        self.replica.raft.wait(Some(SILENCE)).metrics(is_majority, "a majority").await.is_ok()
    }

    /// Gives a vote to a server that has caught up, and ends a change that another leader began.
    pub async fn tend<T>(&self) -> T {
        loop {
            if let Some(change) = self.due_change() {
                // It is tried again at the next look.
                let _ = self.change(change).await;
            }
            sleep(4 * LOOK_AGAIN).await;
        }
    }

    fn due_change(&self) -> Option<ChangeMembers<u64, Server>> {
        self.metrics(|now| {
            let members = now.membership_config.membership();
            if let [_, wanted] = &members.get_joint_config()[..] {
                return Some(ChangeMembers::ReplaceAllVoters(wanted.clone()));
            }
            let is_ready = |id: &u64| {
                silence_of(now, id).is_some_and(|silence| silence < SILENCE)
                    && stored_by(now, id)
                        .is_some_and(|it| Some(it + CAUGHT_UP) >= now.last_log_index)
            };
            Some(ChangeMembers::AddVoterIds([members.non_write_voter_ids().find(is_ready)?].into()))
        })
    }

    /// Spares the others the wait for a leader that is stopping.
    pub async fn hand_over(&self) {
        let followers = self.roll().into_iter().filter(|status| status.role() == Role::Follower);
        if self.holds()
            && let Some(heir) = followers.max_by_key(|status| status.stored).and_then(|s| s.server)
            && self.replica.raft.trigger().transfer_leader(heir.id).await.is_ok()
        {
            let _ = timeout(HANDOVER_LIMIT, self.ended()).await;
        }
    }

    async fn change(&self, change: ChangeMembers<u64, Server>) -> Result<(), Refusal> {
        tokio::select! {
            biased;
            changed = self.replica.raft.change_membership(change, false) => {
                changed.map(drop).map_err(|_| busy("another change of the servers is under way"))
            }
            deposed = self.ended() => Err(busy(deposed)),
        }
    }
}

fn busy(why: impl ToString) -> Refusal {
    Code::Busy.because(why.to_string())
}
