//! What the node has for jobs. It is looked at once in each process, when first needed.

mod topology;

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use itertools::Itertools;
use nix::sys::stat::{major, minor};
use procfs::{Current, Meminfo, sys::kernel};
use rustix::thread::{CpuSet, sched_getaffinity};
pub use topology::{Binding, Topology};
use torsion_proto::wire::{node::Hardware, shepherd::bounds::Device};

use crate::{config::Config, sys::nvml};

static GPUS: LazyLock<Vec<nvml::Gpu>> = LazyLock::new(|| nvml::gpus().unwrap_or_default());

pub static TOPOLOGY: LazyLock<Topology> = LazyLock::new(|| {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    Topology::read(Path::new("/sys/devices/system"), cpus.map(|cpu| cpu as u32))
});

pub static MEMORY: LazyLock<u64> =
    LazyLock::new(|| Meminfo::current().map_or(0, |memory| memory.mem_total));

/// How many processes and threads the kernel allows in all.
pub static PROCESSES: LazyLock<u32> = LazyLock::new(|| {
    let pids = kernel::pid_max().map_or(0, |most| most as u32);
    pids.min(kernel::threads_max().unwrap_or(u32::MAX))
});

pub fn describe(config: &Config) -> Hardware {
    let status = GPUS.iter().enumerate().map(|(index, gpu)| {
        let (uuid, name, megabytes) = (&gpu.uuid, &gpu.name, gpu.memory >> 20);
        format!(
            "gpu[{index}]=gpu_id={uuid};gpu_product_name={name};gpu_memory_total={megabytes} MB"
        )
    });
    Hardware {
        domain_cores: TOPOLOGY.domain_sizes(),
        gpus: gpu_files(config, 0).len() as u32,
        gpu_status: status.collect_vec().join(","),
        reserved_bytes: reserved_memory(config),
    }
}

pub fn reserved_memory(config: &Config) -> u64 {
    let usual = (*MEMORY / 32).clamp(128 << 20, 4 << 30);
    config.limits.reserved_memory.unwrap_or(usual).min(*MEMORY)
}

/// By index; `None` for a GPU that has no device file.
pub fn gpu_devices(config: &Config, declared: u32) -> Vec<Option<Device>> {
    let device = |file: PathBuf| {
        let number = fs::metadata(file).ok().filter(|it| it.file_type().is_char_device())?.rdev();
        Some(Device { major: major(number) as u32, minor: minor(number) as u32 })
    };
    gpu_files(config, declared).into_iter().map(device).collect()
}

fn gpu_files(config: &Config, declared: u32) -> Vec<PathBuf> {
    let file = |minor| format!("/dev/nvidia{minor}").into();
    match (&config.limits.gpu_devices[..], &GPUS[..]) {
        ([], []) => (0..declared).map(file).collect(),
        ([], found) => found.iter().map(|gpu| file(gpu.minor)).collect(),
        (named, _) => named.to_vec(),
    }
}
