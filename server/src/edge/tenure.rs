//! The phase in which a server has a state machine, and serves commands and MOMs from it.

use std::{future::pending, sync::Arc};

use anyhow::{Result, ensure};
use tokio::{
    sync::{mpsc, watch},
    task::spawn_blocking,
};
use torsion_proto::{
    DEFAULT_PORT,
    host::{self, ServerHome, files, serving::listen_for_moms},
    tls::Door,
};

use super::{
    Next, Station, clock,
    commands::{self, relayed},
    committer::Committer,
    hub::{Footing, Hub},
    in_phase,
    members::{self, Members},
    moms, tunnels,
};
use crate::{
    disk::SharedDisk,
    machine::Machine,
    replication::{Call, Entrance},
};

pub fn load(station: &mut Station, disk: &SharedDisk) -> Result<Machine> {
    let vetted = station.vetted.take().and_then(|thread| thread.join().ok());
    let mut state = vetted.map_or_else(|| disk.lock().store().load(), Ok)?;
    state.scheduler.set_time_zone(jiff::tz::TimeZone::system());
    Ok(Machine::new(state, &host::name(), clock::now()))
}

pub fn offer_policy(machine: &mut Machine, home: &ServerHome) -> Result<()> {
    machine.offer_policy(files::read_optional(&home.maui_cfg()));
    ensure!(
        machine.state().scheduling.is_sound(),
        "the stored policy cannot be used either; mend {}",
        home.maui_cfg().display()
    );
    Ok(())
}

/// `policy_edited` takes the news of maui.cfg in the machine's place.
pub fn serve(
    station: &mut Station,
    (mut machine, disk): (Machine, &SharedDisk),
    footing: Footing,
    policy_edited: Option<&watch::Sender<()>>,
    until: impl Future<Output = Result<()>>,
) -> Result<Next> {
    let home = station.home.clone();
    members::found_authority(&mut machine, &home)?;
    let hub = Arc::new(Hub::new(machine, disk.lock().reader().clone(), footing));
    let _leading = super::metrics::Leading::with(&hub);
    in_phase(async {
        let (members, Entrance { lines, applicants, calls }) = open(&hub, &home)?;
        let for_commands = station.listen_for_commands()?;
        let service = Arc::new(commands::Service::new(hub.clone(), members.clone()));
        let committer = Committer { hub: hub.clone(), disk: disk.clone(), home };
        let mut committing = spawn_blocking(|| committer.run());
        let offer_policy = |content| match policy_edited {
            Some(edited) => edited.send_replace(()),
            None => hub.tell(|machine| machine.offer_policy(content)),
        };
        let (stop, can_write) = (|()| Next::Stop, hub.want_of_room().is_none());
        let ended = tokio::select! {
            committed = &mut committing => return committed?.map(stop),
            served = commands::serve(for_commands, service.clone()) => served.map(stop),
            served = moms::serve(lines, service.clone()) => served.map(stop),
            never = answer_servers(calls, &service) => never,
            never = members.clone().hear_applicants(applicants) => never,
            kept = members.keep_current() => kept.map(stop),
            called = tunnels::call_the_roll(&hub), if can_write => called.map(stop),
            followed = station.policy_file.follow(offer_policy), if can_write => followed.map(stop),
            () = &mut station.stop => Ok(Next::Stop),
            () = members.founded.notified() => Ok(Next::GoOn),
            ended = until => ended.map(|()| Next::GoOn),
        };
        hub.tell(Machine::store_ledger);
        hub.close();
        match (committing.await?, ended) {
            (Err(error), Ok(Next::Stop)) => {
                tracing::warn!("the last changes were not stored: {error:#}");
                Ok(Next::Stop)
            }
            (committed, ended) => ended.and_then(|next| committed.map(|()| next)),
        }
    })
}

fn open(hub: &Arc<Hub>, home: &ServerHome) -> Result<(Arc<Members>, Entrance)> {
    if let Footing::Leading(leadership) = &hub.footing {
        let members = Members::new(hub.clone(), home, leadership.replica.server.address.clone())?;
        return Ok((Arc::new(members), leadership.open()));
    }
    let listener = listen_for_moms(&home.address(), DEFAULT_PORT)?;
    let address = match listener.local_addr()? {
        all if all.ip().is_unspecified() => format!("{}:{}", host::name(), all.port()),
        one => one.to_string(),
    };
    let (members, (sender, applicants)) =
        (Members::new(hub.clone(), home, address)?, mpsc::channel(1));
    let lines = Door::open(listener, members.credentials.clone(), Some(sender));
    Ok((Arc::new(members), Entrance { lines, applicants, calls: mpsc::channel(1).1 }))
}

async fn answer_servers<T>(mut calls: mpsc::Receiver<Call>, service: &Arc<commands::Service>) -> T {
    while let Some(call) = calls.recv().await {
        let service = service.clone();
        tokio::spawn(async move {
            match call {
                Call::Command(visitor, requests, replies) => {
                    relayed::serve_visitor(service, visitor, *requests, replies).await;
                }
                Call::Edit(edit, answer) => {
                    if let Ok(ruling) = super::several::rule_on(&service, edit).await {
                        // Its server may have gone.
                        let _ = answer.send(ruling);
                    }
                }
            }
        });
    }
    pending().await
}
