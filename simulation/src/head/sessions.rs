//! The server's end of its connections from MOMs.

use torsion_proto::{
    RunId,
    wire::node::{order, report},
};
use torsion_scheduler::NodeId;
use torsion_server::pure::{Dispatch, Key, Parcel, SessionId};

use crate::{
    Situation,
    network::{Host, Stream},
    world::World,
};

pub struct Session {
    node: usize,
    id: NodeId,
    orders: Stream,
}

impl World {
    /// `None` is the end of the connection.
    pub fn hear_mom(
        &mut self,
        (term, session): (u64, u64),
        node: usize,
        report: Option<report::Kind>,
    ) -> Option<()> {
        let server = self.head.server.as_mut().filter(|server| server.term == term)?;
        let (known, name) = (server.sessions.get(&session).map(|own| own.id), SessionId(session));
        match (report, known) {
            (Some(report::Kind::Hello(hello)), _) => {
                self.trace(format_args!("server hears n{node} join, as session {session}"));
                let orders = Stream::new(Host::Head, Host::Node(node));
                match self.tell_server(|machine| machine.mom_joined(name, hello, String::new()))? {
                    Ok(id) => {
                        let sessions = &mut self.head.server.as_mut()?.sessions;
                        sessions.insert(session, Session { node, id, orders });
                    }
                    Err(_) => {
                        let arrival = self.arrival(orders.way());
                        self.at(arrival, move |world| world.hear_server(node, session, None));
                    }
                }
                Some(())
            }
            (Some(report::Kind::Health(health)), Some(id)) => {
                self.tell_server(|machine| machine.mom_health(id, name, health))
            }
            (Some(report::Kind::Run(run)), Some(id)) => {
                self.tell_server(|machine| machine.mom_run(id, name, run))
            }
            (None, Some(_)) => self.forget_session(session),
            (_, None) => None,
        }
    }

    pub(super) fn dispatch(&mut self, Dispatch { session, parcel }: Dispatch) -> Option<()> {
        let order = match parcel {
            Parcel::Order(order) => order.kind?,
            Parcel::Dismissal(_) => return self.close_session(session.0),
            Parcel::Start { mut start, script, variables } => {
                let stored = |id| self.head.disk.get(&Key::Blob(id)).cloned();
                let blobs =
                    [script, variables].map(|id| id.map_or(Some(Default::default()), stored));
                let [Some(script), Some(_)] = blobs else {
                    self.witness.note_missing_script(RunId::from(start.id?).job);
                    return None;
                };
                start.script = script;
                order::Kind::Start(start)
            }
        };
        if self.is_unlucky(self.climate.repeated_message) {
            self.witness.reach(Situation::MessageRepeated);
            self.send_order(session.0, Some(order.clone()));
        }
        self.send_order(session.0, Some(order))
    }

    pub(super) fn close_session(&mut self, session: u64) -> Option<()> {
        self.send_order(session, None);
        self.forget_session(session)
    }

    /// What is still on its way from the MOM is lost.
    pub fn forget_session(&mut self, session: u64) -> Option<()> {
        let Session { node, id, .. } = self.head.server.as_mut()?.sessions.remove(&session)?;
        self.trace(format_args!("server sees n{node} leave session {session}"));
        self.tell_server(|machine| machine.mom_left(id, SessionId(session)))
    }

    fn send_order(&mut self, session: u64, order: Option<order::Kind>) -> Option<()> {
        let arrival = self.arrival(self.head.server.as_ref()?.sessions.get(&session)?.orders.way());
        let own = self.head.server.as_mut()?.sessions.get_mut(&session)?;
        let (node, arrival) = (own.node, own.orders.in_order(arrival));
        self.at(arrival, move |world| world.hear_server(node, session, order));
        Some(())
    }
}
