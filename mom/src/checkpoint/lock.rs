//! Holds back the packets of a job's connections while its ends are dumped or restored, each in
//! its own time. A packet for an end that is not there yet would be answered with a reset.

use std::{
    collections::HashSet,
    fmt::Display,
    net::SocketAddr,
    process::{Command, Stdio},
};

use anyhow::Result;
use itertools::Itertools;
use procfs::net::TcpState;
use torsion_proto::wire::checkpoint::Network;

use super::programs;

/// On the packets with which CRIU sets up a connection's state.
const CRIU_MARK: &str = "0xc114";

/// A shepherd has at most one lock, which goes by its id.
pub fn set(shepherd: impl Display, network: &Network) -> Result<()> {
    let table = format!("table inet torsion_{shepherd}");
    let rules = rules(network);
    let chains = ["input", "output"]
        .map(|hook| format!("chain {hook} {{\ntype filter hook {hook} priority -300\n{rules}}}\n"));
    nft(&format!("{table}\ndelete {table}\n{table} {{\n{}}}\n", chains.concat()))
}

pub fn remove(shepherd: impl Display) -> Result<()> {
    // Naming it first makes it, so that deleting cannot fail.
    nft(&format!("table inet torsion_{shepherd}\ndelete table inet torsion_{shepherd}\n"))
}

/// Ends the closed connections that still hold the job's ports, be they its own or another job's.
pub fn clear_ports(network: &Network) -> Result<()> {
    let ports: HashSet<_> = network.ports.iter().copied().collect();
    let sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let closed = sockets.filter(|socket| {
        let is_closing = !matches!(socket.state, TcpState::Established | TcpState::SynRecv);
        is_closing && socket.inode == 0 && ports.contains(&u32::from(socket.local_address.port()))
    });
    let filters =
        closed.map(|s| format!("( src {} and dst {} )", s.local_address, s.remote_address));
    for mut some in &filters.chunks(100) {
        let mut ss = Command::new(programs::find("ss")?);
        programs::run(
            ss.args(["-K", "-tn", "state", "all", &some.join(" or ")]).stdout(Stdio::null()),
        )?;
    }
    Ok(())
}

fn rules(network: &Network) -> String {
    let ends = network.connections.iter().filter_map(|connection| {
        connection.here.parse::<SocketAddr>().ok().zip(connection.there.parse::<SocketAddr>().ok())
    });
    let flows = ends.flat_map(|(here, there)| [(here, there), (there, here)]).unique();
    let by_family = flows.into_group_map_by(|(from, _)| if from.is_ipv4() { "ip" } else { "ip6" });
    let drops = by_family.into_iter().map(|(ip, flows)| {
        let element = |(from, to): &(SocketAddr, SocketAddr)| {
            format!("{} . {} . {} . {}", from.ip(), from.port(), to.ip(), to.port())
        };
        let set = flows.iter().map(element).join(", ");
        format!("{ip} saddr . tcp sport . {ip} daddr . tcp dport {{ {set} }} drop\n")
    });
    format!("meta mark {CRIU_MARK} accept\n{}", drops.collect::<String>())
}

fn nft(script: &str) -> Result<()> {
    let mut nft = Command::new(programs::find("nft")?);
    programs::run(nft.args(["-f", "-"]).stdin(programs::memory_file(script)?))
}
