//! How the MOM's tasks reach its main loop, which alone has the agent. Inputs are taken in the
//! order in which they were sent; any sent after the loop has ended are dropped.

use tokio::sync::{mpsc, oneshot};
use torsion_proto::{silence::NodeTimeout, wire::shepherd::Notice};

use super::{Mom, link::Uplink};
use crate::{agent::Event, shepherd::ShepherdId};

pub(super) enum Input {
    Event(Box<Event>),
    Notice(ShepherdId, Box<Notice>),
    Closure(Box<dyn FnOnce(&mut Mom) + Send>),
}

#[derive(Clone)]
pub(super) struct Inputs(mpsc::UnboundedSender<Input>);

impl Inputs {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Input>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    pub fn tell(&self, event: Event) {
        let _ = self.0.send(Input::Event(Box::new(event)));
    }

    pub fn notice(&self, shepherd: ShepherdId, notice: Notice) {
        let _ = self.0.send(Input::Notice(shepherd, Box::new(notice)));
    }

    pub fn connected(&self, uplink: Uplink) {
        let _ = self.0.send(Input::Closure(Box::new(|mom| mom.greet(uplink))));
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Mom) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = oneshot::channel();
        let _ = self.0.send(Input::Closure(Box::new(|mom| drop(sender.send(question(mom))))));
        answer.await.ok()
    }

    pub async fn timeout(&self) -> NodeTimeout {
        self.ask(|mom| mom.agent.timeout()).await.unwrap_or_default()
    }
}
