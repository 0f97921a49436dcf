//! `pbs_mom`. The `agent` decides, `edge` talks to the server, and each job runs under a
//! `shepherd`: a small process that outlives the MOM.

mod agent;
mod checkpoint;
mod config;
mod edge;
mod hardware;
mod health;
mod launch;
mod moment;
mod paths;
mod shepherd;
mod tree;
mod trusted;

pub use checkpoint::init::{FLAG as INIT_FLAG, run as run_init};
pub use edge::{Mode, run};
pub use shepherd::factory::{FLAG as FACTORY_FLAG, run as run_factory};
pub use shepherd::guard::{NAME as GUARD, run as run_guard};
use torsion_sys as sys;

/// The MOM's decisions without their edge, for the simulation to drive.
pub mod pure {
    pub use crate::{
        agent::{Action, Agent, Event},
        config::Config,
        moment::Moment,
        shepherd::ShepherdId,
    };
}
