//! Variables that make a stock MPI start its ranks as tasks of the job.
//!
//! They replace ssh and name the hosts, but choose no launcher, so an MPI with tm support uses that.

use std::{collections::BTreeMap, net::SocketAddr, ops::Range};

use torsion_proto::wire::node::{Start, start::Host};

use crate::checkpoint::TEMPORARY_MOUNT;

/// Differs from node to node, so a task must not inherit it from the process that asked for it.
pub const SCRATCH_VARIABLE: &str = "OMPI_MCA_orte_top_session_dir";

/// Above those of most services, and below Torque's.
const OWN_PORTS: Range<u16> = 10_000..15_000;
const PRRTE_HOST_FILE: &str = "PRTE_MCA_prte_default_hostfile";
const PRRTE_SLOTS: &str = "PRTE_MCA_prte_set_default_slots";

/// Defaults, which the job's own variables replace. `rsh` is the path of `pbs_tmrsh`, or its bare
/// name where it is on PATH.
pub fn variables(rsh: &str, node_file: &str, start: &Start) -> BTreeMap<&'static str, String> {
    let anywhere = [
        // Open MPI 4. It would take a host with only one line to have a slot for each core.
        ("OMPI_MCA_plm_rsh_agent", rsh),
        ("OMPI_MCA_orte_default_hostfile", node_file),
        ("OMPI_MCA_orte_set_default_slots", "1"),
        // Open MPI 5, likewise.
        ("PRTE_MCA_plm_ssh_agent", rsh),
        (PRRTE_HOST_FILE, node_file),
        (PRRTE_SLOTS, "1"),
        // MPICH, which reads PBS_NODEFILE by itself.
        ("HYDRA_LAUNCHER_EXEC", rsh),
    ];
    owned(anywhere).chain(on_one_machine(start).into_iter().flatten()).collect()
}

/// For a job that CRIU may dump. `cookie` is random, and in hexadecimal.
pub fn prepare_for_checkpoints(variables: &mut BTreeMap<&'static str, String>, cookie: &str) {
    // Other jobs' ranks listen from 1024 up, and would take its ports while it is away.
    let chance = cookie.get(..4).and_then(|digits| u16::from_str_radix(digits, 16).ok());
    let port = (OWN_PORTS.start + chance.unwrap_or(0) % OWN_PORTS.len() as u16).to_string();
    variables.extend(owned([
        ("OMPI_MCA_btl_tcp_port_min_v4", port.as_str()),
        ("OMPI_MCA_btl_tcp_port_min_v6", &port),
        // A node may wait long for the others, with its packets held back.
        ("OMPI_MCA_oob_tcp_keepalive_time", "0"),
        ("UCX_TCP_KEEPIDLE", "inf"),
    ]));
    variables.entry(SCRATCH_VARIABLE).and_modify(|path| *path = format!("{TEMPORARY_MOUNT}/ompi"));
}

/// If the job's nodes are all this machine, as under `torsion up`.
fn on_one_machine(start: &Start) -> Option<Vec<(&'static str, String)>> {
    let local_port = |host: &Host| {
        let address: SocketAddr = host.address.parse().ok()?;
        address.ip().is_loopback().then_some(address.port())
    };
    let ports: Vec<u16> = start.hosts.iter().map(local_port).collect::<Option<_>>()?;
    let scratch = format!("/tmp/ompi.{}.{}", start.job_id, ports.get(start.own_node as usize)?);
    let slots: u64 = start.hosts.iter().map(|host| u64::from(host.slots)).sum();
    let slots = slots.to_string();
    let for_any_job = [
        // The nodes' names are made up, and the machine may have no network.
        ("OMPI_MCA_if_base_do_not_resolve", "1"),
        ("OMPI_MCA_oob_tcp_if_include", "lo"),
        ("OMPI_MCA_btl_tcp_if_include", "lo"),
        ("HYDRA_IFACE", "lo"),
        ("UCX_NET_DEVICES", "lo"),
        // There may be more slots than cores, and every node would bind its ranks to the same ones.
        ("OMPI_MCA_hwloc_base_binding_policy", "none"),
        ("PRTE_MCA_hwloc_default_binding_policy", "none"),
        ("OMPI_MCA_mpi_yield_when_idle", "1"),
        // Each of Open MPI 4's daemons empties its scratch directory as it starts, so each needs
        // its own, and must not be given mpirun's as an argument.
        (SCRATCH_VARIABLE, &scratch),
        ("OMPI_MCA_plm_rsh_pass_environ_mca_params", "0"),
        // Open MPI 5 cannot tell apart nodes with one host name, so it gets every slot on the first.
        ("PRTE_MCA_ras", "^pbs"),
        (PRRTE_HOST_FILE, "none"),
        (PRRTE_SLOTS, &slots),
    ];
    // Ranks name their shared memory by host and by rank within the node, which would clash.
    let across_nodes = (ports.len() > 1).then_some(("OMPI_MCA_btl", "self,tcp"));
    Some(owned(for_any_job).chain(owned(across_nodes)).collect())
}

fn owned<'a>(
    variables: impl IntoIterator<Item = (&'static str, &'a str)>,
) -> impl Iterator<Item = (&'static str, String)> {
    variables.into_iter().map(|(name, value)| (name, value.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables_on(addresses: [&str; 2], own_node: u32) -> BTreeMap<&'static str, String> {
        let host = |address: &str| Host { address: address.into(), slots: 3, ..Host::default() };
        let start = Start { hosts: addresses.map(host).into(), own_node, ..Start::default() };
        variables("rsh", "file", &start)
    }

    #[test]
    fn a_job_on_real_machines_keeps_its_network_and_its_binding() {
        let variables = variables_on(["127.0.0.1:1", "10.0.0.2:1"], 0);
        assert!(!variables.values().any(|value| value == "lo" || value == "none"), "{variables:?}");
    }

    #[test]
    fn nodes_on_one_machine_differ_only_in_their_scratch_directories() {
        let [mut first, mut second] =
            [0, 1].map(|node| variables_on(["127.0.0.1:1", "127.0.0.1:2"], node));
        assert_ne!(first.remove(SCRATCH_VARIABLE), second.remove(SCRATCH_VARIABLE));
        assert_eq!((&first, first[PRRTE_SLOTS].as_str()), (&second, "6"));
    }
}
