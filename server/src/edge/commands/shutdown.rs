//! `qterm`.

use torsion_proto::{
    attributes::Access,
    wire::batch::{Done, Shutdown, reply},
};

use super::{Answer, Connection};
use crate::machine::{Caller, Machine};

pub async fn answer(connection: &mut Connection, caller: Caller, _: Shutdown) -> Answer {
    let hub = connection.service.hub.clone();
    hub.read(|state, _| caller.require(state, Access::Operator)).await??;
    tracing::info!("stopping at request of {}; jobs go on running", caller.requestor());
    // Whether or not the command is still there to hear it.
    let _ = connection.send(reply::Kind::Done(Done::default()), None).await;
    hub.tell(Machine::store_ledger);
    hub.close();
    // The command knows that the server has gone when this connection closes.
    std::future::pending().await
}
