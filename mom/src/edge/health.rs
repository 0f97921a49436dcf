//! What the node says about itself.

use procfs::{Current, LoadAverage, Meminfo};
use torsion_proto::{VERSION, host, silence::NodeTimeout, wire::node::Health};

use crate::moment::Moment;

pub fn measure(timeout: NodeTimeout) -> Health {
    let memory = Meminfo::current().ok();
    Health {
        uname: host::uname(),
        cpus: std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32),
        memory_bytes: memory.as_ref().map_or(0, |memory| memory.mem_total),
        available_memory_bytes: memory
            .as_ref()
            .and_then(|memory| memory.mem_available)
            .unwrap_or(0),
        swap_bytes: memory.map_or(0, |memory| memory.swap_total),
        load: LoadAverage::current().map_or(0.0, |load| load.one),
        version: VERSION.into(),
        sent_at: Moment::now().0,
        node_timeout: timeout.0,
        ..Health::default()
    }
}
