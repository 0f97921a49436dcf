//! The phases of one server among several: following, leading, or waiting for room on its disk.

use std::io;

use anyhow::{Context, Result};
use tokio::sync::watch;
use torsion_proto::wire::{
    membership::Nothing,
    replication::{Edit, Identity, Ruling, edit::File, ruling},
};

use super::{
    Next, Station,
    commands::{Failure, Service},
    full_disk,
    hub::Footing,
    standby::{self, Fellow},
    tenure,
};
use crate::{
    disk,
    machine::Machine,
    nodes_file,
    replication::{self, Deposed, Leadership, Running},
};

pub fn serve(station: &mut Station, identity: &Identity) -> Result<Next> {
    let (home, (policy_edited, edits)) = (station.home.clone(), watch::channel(()));
    let id = identity.server.as_ref().map_or(0, |server| server.id);
    let taken_part = Running::start(&home, identity, edits).and_then(|mut running| {
        let credentials = running.replica.credentials().clone();
        let ended = take_part(station, &mut running, Fellow { id, credentials, policy_edited });
        running.stop();
        ended
    });
    match taken_part {
        Err(cause) if disk::is_full(&cause) => {
            // To the others it is down, but its host's commands still reach their leader.
            let (credentials, policy_edited) =
                (replication::credentials(identity)?.1, <_>::default());
            let (fellow, why) =
                (Fellow { id, credentials, policy_edited }, full_disk::announce(&cause));
            let room = full_disk::await_room(&home, || Ok(()));
            full_disk::stand_by(station, Some(&fellow), why, room)
        }
        ended => ended,
    }
}

fn take_part(station: &mut Station, running: &mut Running, fellow: Fellow) -> Result<Next> {
    let Running { replica, faults, .. } = running;
    tracing::info!("started as server {}", replica.server.name);
    loop {
        let elected = async {
            tokio::select! {
                leadership = replica.next_leadership() => Ok(leadership),
                failed = super::metrics::follow(replica) => failed,
                Some(fault) = faults.recv() => Err(fault),
            }
        };
        let Some(leadership) = standby::serve(station, Some(&fellow), None, elected)? else {
            return Ok(Next::Stop);
        };
        let deposed = async {
            tokio::select! {
                deposed = leadership.ended() => Err(deposed.into()),
                Some(fault) = faults.recv() => Err(fault),
                never = leadership.tend() => never,
            }
        };
        let loaded = (load(station, &leadership)?, replica.disk());
        let footing = Footing::Leading(leadership.clone());
        let led = tenure::serve(station, loaded, footing, Some(&fellow.policy_edited), deposed);
        leadership.close();
        match led {
            Err(error) if error.is::<Deposed>() => tracing::warn!("{error}"),
            ended => {
                replica.runtime.block_on(leadership.hand_over());
                return ended;
            }
        }
    }
}

/// From the store alone: this server's files may be behind it.
fn load(station: &mut Station, leadership: &Leadership) -> Result<Machine> {
    let disk = leadership.replica.disk();
    let mut machine = tenure::load(station, disk)?;
    if !machine.state().scheduling.is_sound() {
        tenure::offer_policy(&mut machine, &station.home)?;
    }
    let listed = disk.lock().reader().text_of(File::Nodes)?.text;
    match listed.and_then(|text| nodes_file::parse(&text).ok()) {
        Some(lines) => machine.import_nodes(lines),
        None => machine.rewrite_nodes_file(),
    }
    tracing::info!("leading in term {}, with {} jobs", leadership.term, machine.state().jobs.len());
    Ok(machine)
}

/// On an admin's edit of a file, on any of the servers.
pub async fn rule_on(service: &Service, edit: Edit) -> Result<Ruling, Failure> {
    let (hub, file) = (&service.hub, edit.file());
    let leadership = hub.leadership().context("it does not lead").map_err(io::Error::other)?;
    let (from, to) = (edit.from.unwrap_or_default().text, edit.to.unwrap_or_default().text);
    hub.read(|_, _| ()).await?;
    let listed = service.with_store(|store| store.text_of(File::Nodes)).await?.text;
    let objection = hub.decide(|machine| {
        let current = match file {
            File::Policy => &machine.state().scheduling.text,
            File::Nodes => &listed,
        };
        if ![&from, &to].contains(&current) {
            return Some(ruling::Kind::Stale(Nothing {}));
        }
        let fault = match file {
            File::Policy => {
                machine.offer_policy(Ok(to));
                machine.state().scheduling.rejection.first().cloned()
            }
            File::Nodes => match to.as_deref().map(nodes_file::parse).transpose() {
                Ok(lines) => {
                    lines.into_iter().for_each(|lines| machine.import_nodes(lines));
                    machine.rewrite_nodes_file();
                    None
                }
                Err(why) => Some(why.to_string()),
            },
        };
        fault.map(ruling::Kind::Unusable)
    });
    let adopted = || ruling::Kind::Adopted(leadership.replica.applied());
    Ok(Ruling { kind: Some(objection.await?.unwrap_or_else(adopted)) })
}
