//! gRPC between the MOMs of a job: polls down the tree, and calls along it. A node that does not
//! answer is passed over, so its loss cuts off no other.

use std::{collections::HashMap, pin::Pin, sync::Arc, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{Instant, timeout},
};
use tonic::{Request, Response, Status, transport::Channel};
use torsion_proto::{
    RunId,
    host::{fairness::Complaints, serving},
    limits,
    tls::{self, Credentials, Door},
    wire::{
        node::{
            PollRequest, Relayed, Roll,
            sisters_client::SistersClient,
            sisters_server::{Sisters, SistersServer},
            start::Host,
        },
        shepherd::Team,
        task::{Answer, Call, answer, call, failure::Cause},
    },
};

use super::Inputs;
use crate::{moment::Moment, shepherd::LONGEST_HOLD, tree};

const IDLE_CONNECTION: Duration = Duration::from_secs(600);

/// By the node's name and address, with when each was last used.
type Channels = HashMap<(String, String), (Channel, Instant)>;

#[derive(Clone)]
pub struct Peers {
    inputs: Inputs,
    credentials: Credentials,
    complaints: Arc<Complaints>,
    channels: Arc<Mutex<Channels>>,
}

impl Peers {
    pub(super) fn new(inputs: Inputs, credentials: Credentials) -> Self {
        Self { inputs, credentials, complaints: Arc::default(), channels: Arc::default() }
    }

    pub async fn serve(self, listener: TcpListener) -> Result<()> {
        let lines = Door::open(listener, self.credentials.clone(), None);
        let service = SistersServer::new(self).max_decoding_message_size(limits::MESSAGE_BYTES);
        Ok(serving::grpc_server().serve_with_incoming(service, lines).await?)
    }

    pub fn close_idle(&self) {
        self.channels.lock().retain(|_, (_, used)| used.elapsed() < IDLE_CONNECTION);
    }

    /// Polls the whole tree below `parent`, within `budget`.
    pub fn poll_below(
        self,
        team: Arc<Team>,
        parent: u32,
        request: PollRequest,
        budget: Duration,
    ) -> Pin<Box<dyn Future<Output = Roll> + Send>> {
        Box::pin(async move {
            let mut polls = JoinSet::new();
            for child in tree::children(parent, team.hosts.len() as u32) {
                polls.spawn(self.clone().poll_one(team.clone(), child, request.clone(), budget));
            }
            polls.join_all().await.into_iter().fold(Roll::default(), merged)
        })
    }

    async fn poll_one(
        self,
        team: Arc<Team>,
        node: u32,
        request: PollRequest,
        budget: Duration,
    ) -> Roll {
        // Half is kept for reaching its children directly, should it not answer for them.
        let is_leaf = tree::children(node, team.hosts.len() as u32).is_empty();
        let (began, limit) = (Instant::now(), if is_leaf { budget } else { budget / 2 });
        if !request.lost_nodes.contains(&node) {
            let budget_millis = (limit * 3 / 4).as_millis() as u32;
            let passed_on = PollRequest { sender: team.own_node, budget_millis, ..request.clone() };
            let call =
                |mut client: SistersClient<Channel>| async move { client.poll(passed_on).await };
            if let Some(roll) = self.call(&team.hosts[node as usize], limit, call).await {
                return roll;
            }
        }
        self.poll_below(team, node, request, budget.saturating_sub(began.elapsed())).await
    }

    /// Has the job's shepherd on `node` answer a call.
    pub async fn route(&self, id: RunId, node: u32, call: Call) -> answer::Kind {
        let found =
            self.inputs.ask(move |mom| Some((mom.agent.contact(id)?, mom.agent.timeout()))).await;
        let Some((contact, node_timeout)) = found.flatten() else {
            return Cause::NotFound.saying("the job is not on this node");
        };
        let Some(host) = contact.team.hosts.get(node as usize) else {
            return Cause::NotFound.saying("no such node");
        };
        if contact.lost_nodes.contains(&node) {
            return Cause::NodeLost.saying(format!("node {} was lost", host.name));
        }
        let may_be_held = matches!(
            call.kind,
            Some(call::Kind::AwaitNews(_) | call::Kind::Read(_) | call::Kind::AwaitFarm(_))
        );
        let limit =
            node_timeout.patience() + if may_be_held { LONGEST_HOLD } else { Duration::ZERO };
        let out_of_reach = || Cause::TryAgain.saying(format!("node {} does not answer", host.name));
        let sender = contact.team.own_node;
        if node == sender {
            let Some(shepherd) = contact.shepherd else { return out_of_reach() };
            let answer = async {
                self.inputs.ask(move |mom| mom.pool.call(shepherd, call)).await?.await.ok()?.kind
            };
            return timeout(limit, answer).await.ok().flatten().unwrap_or_else(out_of_reach);
        }
        for hop in
            tree::path(sender, node).into_iter().filter(|hop| !contact.lost_nodes.contains(hop))
        {
            let relayed = Relayed { id: Some(id.into()), sender, node, call: Some(call.clone()) };
            let relay =
                |mut client: SistersClient<Channel>| async move { client.relay(relayed).await };
            if let Some(Answer { kind: Some(answer) }) =
                self.call(&contact.team.hosts[hop as usize], limit, relay).await
            {
                return answer;
            }
        }
        out_of_reach()
    }

    /// After a failure the next call dials afresh: a connection that has been through a partition
    /// may back off for longer than the partition lasted.
    async fn call<T, F>(
        &self,
        host: &Host,
        limit: Duration,
        call: impl FnOnce(SistersClient<Channel>) -> F,
    ) -> Option<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let key = (host.name.clone(), host.address.clone());
        let known = self.channels.lock().get(&key).map(|(channel, _)| channel.clone());
        let channel =
            known.unwrap_or_else(|| self.credentials.channel(&host.address, &host.name, limit));
        self.channels.lock().insert(key.clone(), (channel.clone(), Instant::now()));
        let client = SistersClient::new(channel).max_decoding_message_size(limits::MESSAGE_BYTES);
        match timeout(limit, call(client)).await {
            Ok(Ok(response)) => Some(response.into_inner()),
            Ok(Err(status)) if status.code() == tonic::Code::NotFound => None,
            _ => self.channels.lock().remove(&key).and(None),
        }
    }

    /// Only another node of the same run may call: the server has told each of them who the others are.
    async fn check<T>(
        &self,
        request: &Request<T>,
        id: Option<RunId>,
        sender: u32,
    ) -> Result<(RunId, Arc<Team>), Status> {
        let contact = self.inputs.ask(move |mom| mom.agent.contact(id?)).await.flatten();
        let contact = contact.ok_or_else(|| Status::not_found("no such run here"))?;
        let (chain, host) = (request.peer_certs(), contact.team.hosts.get(sender as usize));
        match chain.as_ref().and_then(|chain| chain.first()).zip(host) {
            Some((certificate, host)) if tls::is_issued_to(certificate, &host.name) => {
                Ok((contact.id, contact.team))
            }
            _ => {
                self.complaints.log(format_args!(
                    "refused a call about job {} from {:?}",
                    contact.team.job_id,
                    request.remote_addr()
                ));
                Err(Status::permission_denied("the caller is not that node of the job"))
            }
        }
    }
}

#[tonic::async_trait]
impl Sisters for Peers {
    async fn poll(&self, request: Request<PollRequest>) -> Result<Response<Roll>, Status> {
        let (id, team) = self
            .check(&request, request.get_ref().id.map(Into::into), request.get_ref().sender)
            .await?;
        let (poll, own_node) = (request.into_inner(), team.own_node);
        let budget = Duration::from_millis(poll.budget_millis.into());
        let below = self.clone().poll_below(team, own_node, poll.clone(), budget);
        let own = self.inputs.ask(move |mom| {
            let (roll, actions) = mom.agent.answer_poll(id, &poll, Moment::now());
            mom.perform(actions);
            roll
        });
        Ok(Response::new(merged(own.await.unwrap_or_default(), below.await)))
    }

    async fn relay(&self, request: Request<Relayed>) -> Result<Response<Answer>, Status> {
        let (id, _) = self
            .check(&request, request.get_ref().id.map(Into::into), request.get_ref().sender)
            .await?;
        let Relayed { node, call, .. } = request.into_inner();
        match call {
            Some(Call { kind: Some(call::Kind::Adopt(_) | call::Kind::AdoptLogin(_)) }) | None => {
                Err(Status::invalid_argument("not a call to relay"))
            }
            Some(call) => Ok(Response::new(self.route(id, node, call).await.into())),
        }
    }
}

fn merged(mut roll: Roll, more: Roll) -> Roll {
    roll.ready.extend(more.ready);
    roll.ended.extend(more.ended);
    roll.preparing.extend(more.preparing);
    roll
}
