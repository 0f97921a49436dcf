//! What a job may use on this node, from what it asked for and what it was granted.

use itertools::Itertools;
use torsion_proto::{
    resources::{Resource, ResourceList},
    wire::{
        batch::Setting,
        node::Start,
        shepherd::{Bounds, bounds::Device},
    },
};

use super::Site;
use crate::hardware;

/// Puts a process ahead of all with no adjustment when the kernel must kill for memory.
const FIRST_TO_BE_KILLED: i32 = 1000;

/// The names and values of the job's Resource_List.
pub fn resources(start: &Start) -> impl Iterator<Item = (&str, &str)> {
    start.resources.split(',').filter_map(|item| item.split_once('='))
}

pub fn own_gpus(start: &Start) -> &[u32] {
    start.hosts.get(start.own_node as usize).map_or(&[], |own| &own.gpus)
}

pub fn has_gpus(start: &Start) -> bool {
    start.grant.as_ref().is_some_and(|grant| grant.node_gpus > 0) || !own_gpus(start).is_empty()
}

pub fn of(site: &Site, start: &Start) -> Bounds {
    let (limits, grant) = (&site.config.limits, start.grant.clone().unwrap_or_default());
    let mut list = ResourceList::default();
    for (name, value) in resources(start) {
        // A site's own resources are not for the node.
        let _ = list.change(&Setting::new(name, value));
    }
    let size = |resource, is_ignored: bool| {
        list.size(resource).filter(|_| !is_ignored).map_or(0, |size| size.bytes())
    };
    let time = |resource| {
        list.span(resource).filter(|_| !limits.ignores_cpu_time).map_or(0, |span| span.0)
    };

    let own_slots = start.hosts.get(start.own_node as usize).map_or(0, |own| own.slots.into());
    let all_slots: u64 = start.hosts.iter().map(|host| u64::from(host.slots)).sum();
    let virtual_memory = size(Resource::Vmem, limits.ignores_virtual_memory);
    let is_per_core =
        size(Resource::Pmem, false).saturating_mul(all_slots) > size(Resource::Mem, false);
    let candidates = [
        (
            if limits.ignores_memory { 0 } else { grant.memory_bytes },
            if is_per_core { "pmem" } else { "mem" },
        ),
        (virtual_memory.div_ceil(all_slots.max(1)).saturating_mul(own_slots), "vmem"),
    ];
    let named = candidates.into_iter().filter(|&(bytes, _)| bytes > 0);
    let (memory, memory_resource) = named.min_by_key(|&(bytes, _)| bytes).unwrap_or_default();

    // The nodes of `torsion up` would all bind to the same cores.
    let is_bound = limits.binds_cores.unwrap_or(site.bin_directory().is_none());
    let devices = has_gpus(start).then(|| hardware::gpu_devices(&site.config, grant.node_gpus));
    let (closed_devices, renumbered) = close_others(&devices.unwrap_or_default(), own_gpus(start));
    Bounds {
        memory,
        memory_resource: memory_resource.into(),
        memory_ceiling: *hardware::MEMORY - hardware::reserved_memory(&site.config),
        // A job that was granted none may use what is free, but is the one to go when that runs out.
        oom_score_adjust: match grant.memory_bytes {
            0 => FIRST_TO_BE_KILLED,
            _ => limits.oom_score_adjust,
        },
        processes: limits.processes.unwrap_or(*hardware::PROCESSES / 2),
        slots: if is_bound { grant.slots } else { Vec::new() },
        node_slots: grant.node_slots,
        renumbered_gpus: (!closed_devices.is_empty() && !limits.omits_cuda_variable)
            .then_some(renumbered),
        closed_devices,
        cpu_time: time(Resource::Cput),
        process_cpu_time: time(Resource::Pcput),
        process_virtual_memory: size(Resource::Pvmem, limits.ignores_virtual_memory),
        file_size: size(Resource::File, false),
        // Its owner could not go below 0 either.
        nice: list.number(Resource::Nice).unwrap_or(0).clamp(0, 19) as i32,
        cpu_factor: limits.cpu_factor.unwrap_or(0.0),
        wall_factor: limits.wall_factor.unwrap_or(0.0),
        ignores_walltime: limits.ignores_walltime,
    }
}

/// The devices to close, and the indices of `own` after that: CUDA counts only what it can open.
fn close_others(devices: &[Option<Device>], own: &[u32]) -> (Vec<Device>, String) {
    let others = (0..).zip(devices).filter(|(index, _)| !own.contains(index));
    let (indices, closed): (Vec<u32>, _) =
        others.filter_map(|(index, &device)| Some((index, device?))).unzip();
    let renumber = |&gpu: &u32| gpu - indices.partition_point(|&other| other < gpu) as u32;
    (closed, own.iter().map(renumber).join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_renumbered_past_those_that_are_really_closed() {
        let device = |minor| Device { major: 195, minor };
        let devices = [Some(device(3)), None, Some(device(1)), Some(device(0)), Some(device(2))];
        assert_eq!(close_others(&devices, &[2, 4]), (vec![device(3), device(0)], "1,2".into()));
        assert_eq!(close_others(&[None, None], &[1]), (vec![], "1".into()));
    }
}
