//! openraft's types, and their form on the wire and on disk.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result};
use bytes::Bytes;
use openraft::{EntryPayload, impls::leader_id_std::LeaderId, type_config::alias};
use torsion_proto::wire::{membership::Server, replication as wire};

openraft::declare_raft_types!(
    pub Types: D = Step, R = (), Node = Server, LeaderId = LeaderId<u64, u64>
);

pub type Vote = alias::VoteOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Entry = alias::EntryOf<Types>;
pub type Members = alias::MembershipOf<Types>;
pub type Meta = alias::SnapshotMetaOf<Types>;

/// A `wire::Step`, encoded. It holds users' scripts, so only its size is ever shown.
#[derive(Clone)]
pub struct Step(pub Bytes);

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub fn size_of(entry: &Entry) -> usize {
    const OVERHEAD: usize = 128;
    match &entry.payload {
        EntryPayload::Normal(step) => OVERHEAD + step.0.len(),
        _ => OVERHEAD,
    }
}

pub fn encode_vote(vote: Vote) -> wire::Vote {
    let LeaderId { term, voted_for } = vote.leader_id;
    wire::Vote { term, server: voted_for, is_committed: vote.committed }
}

pub fn decode_vote(vote: wire::Vote) -> Vote {
    Vote { committed: vote.is_committed, ..Vote::new(vote.term, vote.server) }
}

pub fn encode_id(id: LogId) -> wire::LogId {
    wire::LogId { term: id.leader_id.term, index: id.index }
}

pub fn decode_id(id: wire::LogId) -> LogId {
    LogId::new_term_index(id.term, id.index)
}

pub fn encode_members(members: &Members) -> wire::Members {
    let voters = members.get_joint_config().iter();
    wire::Members {
        voters: voters
            .map(|ids| wire::members::Voters { ids: Vec::from_iter(ids.clone()) })
            .collect(),
        servers: members.nodes().map(|(_, server)| server.clone()).collect(),
    }
}

fn decode_members(members: wire::Members) -> Result<Members> {
    let voters = members.voters.into_iter().map(|voters| voters.ids.into_iter().collect());
    let servers = members.servers.into_iter().map(|server| (server.id, server));
    Ok(Members::new(voters.collect(), servers.collect::<BTreeMap<_, _>>())?)
}

pub fn encode_entry(entry: &Entry) -> wire::Entry {
    let kind = match &entry.payload {
        EntryPayload::Blank => None,
        EntryPayload::Normal(step) => Some(wire::entry::Kind::Step(step.0.clone())),
        EntryPayload::Membership(all) => Some(wire::entry::Kind::Members(encode_members(all))),
    };
    wire::Entry { id: Some(encode_id(entry.log_id)), kind }
}

pub fn decode_entry(entry: wire::Entry) -> Result<Entry> {
    let payload = match entry.kind {
        None => EntryPayload::Blank,
        Some(wire::entry::Kind::Step(step)) => EntryPayload::Normal(Step(step)),
        Some(wire::entry::Kind::Members(all)) => EntryPayload::Membership(decode_members(all)?),
    };
    Ok(Entry { log_id: decode_id(entry.id.context("an entry has no id")?), payload })
}

pub fn meta_of(position: &wire::Position) -> Result<Meta> {
    let members = position.members.clone().map(decode_members).transpose()?.unwrap_or_default();
    Ok(Meta {
        last_log_id: position.applied.map(decode_id),
        last_membership: openraft::StoredMembership::new(
            position.members_since.map(decode_id),
            members,
        ),
    })
}
