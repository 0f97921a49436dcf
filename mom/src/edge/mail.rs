//! Carries a shepherd's mail to another of its job's nodes.

use torsion_proto::{
    RunId,
    wire::{
        shepherd::{Delivered, command},
        task::{Call, Mail, answer, call},
    },
};

use super::{Inputs, sisters::Peers, tasks::until_settled};

/// Relays mail until it has arrived, its node is lost or the run is over.
pub(super) async fn carry(id: RunId, node: u32, mail: Mail, inputs: Inputs, peers: Peers) {
    let position = mail.position + mail.letters.len() as u64;
    let call = Call { kind: Some(call::Kind::Mail(mail)) };
    until_settled(|| async {
        let has_arrived =
            matches!(peers.route(id, node, call.clone()).await, answer::Kind::Done(_));
        let goes_on = inputs.ask(move |mom| {
            let contact =
                mom.agent.contact(id).filter(|contact| !contact.lost_nodes.contains(&node))?;
            if has_arrived {
                mom.pool.command(
                    contact.shepherd?,
                    command::Kind::Delivered(Delivered { node, position }),
                );
            }
            contact.shepherd.filter(|_| !has_arrived)
        });
        goes_on.await.flatten().is_none().then_some(())
    })
    .await
}
