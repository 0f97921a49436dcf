//! The variables that a job starts with: the node's, then the user's, then Torque's own.

use std::{collections::BTreeMap, fmt::Display};

use bytes::Bytes;
use itertools::Itertools;
use torsion_proto::{
    BIN_VARIABLE, VERSION,
    host::accounts::Account,
    task::{COOKIE_VARIABLE, SCRIPT_TASK, SOCKET_VARIABLE},
    wire::{batch::Variable, node::Start},
};

use super::{Site, bounds, mpi};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// These say where a process is, so a task has its own node's, whatever it was started with.
pub const PLACE_VARIABLES: [&str; 12] = [
    COOKIE_VARIABLE,
    SOCKET_VARIABLE,
    mpi::SCRATCH_VARIABLE,
    "CUDA_VISIBLE_DEVICES",
    "HOSTNAME",
    "PBS_GPUFILE",
    "PBS_JOBID",
    "PBS_LIVE_NODEFILE",
    "PBS_MOMPORT",
    "PBS_NODEFILE",
    "PBS_NODENUM",
    "TMPDIR",
];

pub(super) struct Environment(BTreeMap<Bytes, Bytes>);

impl Environment {
    pub fn of_job(
        site: &Site,
        start: &Start,
        account: &Account,
        shell: &str,
        [node_file, live_node_file]: [&str; 2],
        cookie: &str,
        is_enclosed: bool,
    ) -> Self {
        let mut environment = Self(BTreeMap::new());
        environment.set("PATH", DEFAULT_PATH);
        let rsh = site.bin_directory().map_or("pbs_tmrsh".into(), |bin| format!("{bin}/pbs_tmrsh"));
        let mut for_mpi = mpi::variables(&rsh, node_file, start);
        if is_enclosed {
            mpi::prepare_for_checkpoints(&mut for_mpi, cookie);
        }
        for_mpi.iter().for_each(|(name, value)| environment.set(name, value));
        environment.0.extend(
            site.variables.iter().map(|(name, value)| (name.clone().into(), value.clone().into())),
        );
        // `qsub -V` from inside a job would have mpirun use that job's nodes.
        let is_from_job = start.variables.iter().any(|v| v.name == COOKIE_VARIABLE);
        let is_stale = |v: &Variable| is_from_job && for_mpi.keys().any(|&name| v.name == name);
        let submitted = start.variables.iter().filter(|v| !is_stale(v));
        environment.0.extend(submitted.map(|v| (v.name.clone(), v.value.clone())));
        if let Some(bin) = site.bin_directory() {
            environment.set(BIN_VARIABLE, bin);
            let path = environment.0.get(b"PATH".as_slice()).cloned().unwrap_or_default();
            environment.0.insert("PATH".into(), [bin.as_bytes(), b":", &path].concat().into());
        }
        environment.describe_job(start);
        environment.describe_gpus(site, start);
        // The shepherd sets it, once it has made the directory.
        environment.0.remove(b"TMPDIR".as_slice());
        environment.set("HOME", account.home.display());
        environment.set("USER", &account.name);
        environment.set("LOGNAME", &account.name);
        environment.set("SHELL", shell);
        environment.set("HOSTNAME", &site.host);
        environment.set("PBS_NODEFILE", node_file);
        environment.set("PBS_GPUFILE", format_args!("{node_file}gpu"));
        environment.set("PBS_MICFILE", format_args!("{node_file}mic"));
        environment.set("PBS_LIVE_NODEFILE", live_node_file);
        environment.set("PBS_MOMPORT", site.port);
        environment.set(SOCKET_VARIABLE, site.home.socket().display());
        environment.set(COOKIE_VARIABLE, cookie);
        environment
    }

    fn describe_job(&mut self, start: &Start) {
        self.set_or_clear("ENVIRONMENT", (!start.is_interactive).then_some("BATCH"));
        let kind = if start.is_interactive { "PBS_INTERACTIVE" } else { "PBS_BATCH" };
        self.set("PBS_ENVIRONMENT", kind);
        // Scripts look for the word TORQUE to tell it from PBS Pro.
        self.set("PBS_VERSION", format_args!("TORQUE-6.1.3+torsion-{VERSION}"));
        self.set("PBS_JOBID", &start.job_id);
        self.set("PBS_JOBNAME", &start.job_name);
        self.set("PBS_QUEUE", &start.queue);
        self.set("PBS_NODENUM", start.own_node);
        self.set("PBS_VNODENUM", 0);
        self.set("PBS_TASKNUM", SCRIPT_TASK);
        let slots = start.hosts.iter().map(|host| u64::from(host.slots)).sum();
        self.set("PBS_NP", start.cores.unwrap_or(slots));
        self.set("PBS_NUM_NODES", start.hosts.len());
        self.set("PBS_NUM_PPN", start.cores_per_node);
        // `qsub -V` from inside a job brings that job's values along.
        self.set_or_clear("PBS_WALLTIME", start.walltime);
        let index = start.id.and_then(|id| id.index);
        self.set_or_clear("PBS_ARRAYID", index);
        // PBS Pro's names.
        self.set_or_clear("PBS_ARRAY_INDEX", index);
        let array = index.map(|index| start.job_id.replacen(&format!("[{index}]"), "[]", 1));
        self.set_or_clear("PBS_ARRAY_ID", array);
    }

    fn describe_gpus(&mut self, site: &Site, start: &Start) {
        let is_told = bounds::has_gpus(start) && !site.config.limits.omits_cuda_variable;
        let own = is_told.then(|| bounds::own_gpus(start).iter().join(","));
        self.set_or_clear("CUDA_VISIBLE_DEVICES", own);
        if is_told {
            // CUDA would otherwise count from the fastest, unlike NVML.
            self.set("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
        }
    }

    fn set(&mut self, name: &'static str, value: impl Display) {
        self.0.insert(name.into(), value.to_string().into());
    }

    fn set_or_clear(&mut self, name: &'static str, value: Option<impl Display>) {
        match value {
            Some(value) => self.set(name, value),
            None => drop(self.0.remove(name.as_bytes())),
        }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.0.get(name.as_bytes())?).ok()
    }

    pub fn expand(&self, text: &str) -> String {
        expand_path(text, |name| self.text(name))
    }

    pub fn into_variables(self) -> Vec<Variable> {
        self.0.into_iter().map(|(name, value)| Variable { name, value }).collect()
    }
}

/// Replaces `$NAME` and `${NAME}`, where there is such a variable. It stops adding once the path
/// is too long for any file.
pub fn expand_path<'a>(path: &str, variable: impl Fn(&str) -> Option<&'a str>) -> String {
    let mut room = nix::libc::PATH_MAX as usize;
    let value = |name: &str| {
        let value = variable(name)?;
        let kept = &value[..value.ceil_char_boundary(room)];
        room = room.saturating_sub(kept.len());
        Some(kept)
    };
    shellexpand::env_with_context_no_errors(path, value).into_owned()
}
