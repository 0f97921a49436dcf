//! What the node says about itself.

use nix::sys::utsname::uname;
use procfs::{Current, LoadAverage, Meminfo};
use torsion_proto::{VERSION, wire::node::Health};

pub fn measure() -> Health {
    let memory = Meminfo::current().ok();
    let uname = uname().map(|name| {
        let parts =
            [name.sysname(), name.nodename(), name.release(), name.version(), name.machine()];
        parts.map(|part| part.to_string_lossy()).join(" ")
    });
    Health {
        uname: uname.unwrap_or_default(),
        cpus: std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32),
        memory_bytes: memory.as_ref().map_or(0, |memory| memory.mem_total),
        available_memory_bytes: memory
            .as_ref()
            .and_then(|memory| memory.mem_available)
            .unwrap_or(0),
        swap_bytes: memory.map_or(0, |memory| memory.swap_total),
        load: LoadAverage::current().map_or(0.0, |load| load.one),
        version: VERSION.into(),
        ..Health::default()
    }
}
