//! `qterm`.

use std::time::Duration;

use torsion_proto::{
    attributes::Access,
    wire::batch::{Done, Shutdown, reply, shutdown::Manner},
};

use super::{Answer, Connection};
use crate::machine::{Caller, Machine};

pub async fn answer(connection: &mut Connection, caller: Caller, request: Shutdown) -> Answer {
    let hub = connection.service.hub.clone();
    hub.read(|state, _| caller.require(state, Access::Operator)).await??;
    if request.manner() == Manner::Immediate && hub.want_of_room().is_none() {
        hub.tell(Machine::halt);
        while !hub.decide(|machine| machine.has_halted()).await? {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
    tracing::info!("{} has asked this server to stop", caller.requestor());
    // Whether or not the command is still there to hear it.
    let _ = connection.send(reply::Kind::Done(Done::default()), None).await;
    hub.tell(Machine::store_ledger);
    hub.close();
    // The command knows that the server has gone when this connection closes.
    std::future::pending().await
}
