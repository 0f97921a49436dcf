//! What one party may take of the server, so that its flood is its own loss.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use torsion_proto::{host::fairness::Turns, limits};

/// Look-ups of users that one host may have under way; it could make up any number of names.
const LOOK_UPS_PER_HOST: usize = 32;
/// A MOM needs two, and those of its broken connections linger for a while.
const CALLS_PER_HOST: usize = 64;
const REPORTS_PER_USER: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Party {
    Local(u32),
    /// Apart from the same user's local share, which no other host can then use up.
    Relayed(u32),
    /// Root on that host.
    Root(String),
    /// Its agent.
    Host(String),
}

pub struct Share {
    pub turns: Turns,
    pub connections: Arc<Semaphore>,
    /// Both in bytes.
    pub requests: Arc<Semaphore>,
    pub replies: Semaphore,
    /// Answers to Maui's commands: those being worked out, and those in memory.
    pub surveys: Semaphore,
    pub reports: Semaphore,
    pub look_ups: Semaphore,
}

#[derive(Default)]
pub struct Shares(Mutex<HashMap<Party, Arc<Share>>>);

impl Shares {
    pub fn of(&self, party: Party) -> Arc<Share> {
        let connections = match party {
            Party::Host(_) => CALLS_PER_HOST,
            _ => limits::CONNECTIONS_PER_USER,
        };
        let new = || Share {
            turns: Turns::default(),
            connections: Arc::new(Semaphore::new(connections)),
            requests: Arc::new(Semaphore::new(limits::REQUEST_MEMORY_PER_USER)),
            replies: Semaphore::new(limits::REPLY_MEMORY_PER_USER),
            surveys: Semaphore::new(1),
            reports: Semaphore::new(REPORTS_PER_USER),
            look_ups: Semaphore::new(LOOK_UPS_PER_HOST),
        };
        self.0.lock().entry(party).or_insert_with(|| Arc::new(new())).clone()
    }
}
