//! The way from a node or login node to its servers, step by step: name, port, certificate.

use std::{
    io::{self, ErrorKind},
    net::{TcpStream, ToSocketAddrs},
    time::Duration,
};

use torsion_proto::tls::{
    Holder,
    enrolment::{Candidate, Error},
    node_name,
};

use super::{
    clock::{self, Window},
    report::{Report, Severity::*},
    this_host::ThisHost,
};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);

/// A problem and its fix.
type Obstacle = (String, String);

/// Returns whether some server will have this host.
pub fn check(host: &ThisHost, servers: &[String], report: &mut Report) -> bool {
    let (mut open, mut obstacles) = (Vec::new(), Vec::new());
    for server in servers {
        match connect(host, server) {
            Ok(()) => open.push(server),
            Err(obstacle) => obstacles.push(obstacle),
        }
    }
    let severity = if open.is_empty() { Fault } else { Warning };
    obstacles.into_iter().for_each(|(problem, fix)| report.add(severity, &host.name, problem, fix));
    match show_certificate(host, &open, report) {
        Ok(()) => !open.is_empty(),
        Err((problem, fix)) => {
            report.add(Fault, &host.name, problem, fix);
            false
        }
    }
}

fn connect(host: &ThisHost, server: &str) -> Result<(), Obstacle> {
    let (name, port) = server.rsplit_once(':').unwrap_or((server, ""));
    let file = host.mom.server_name();
    let elsewhere = format!("or correct {} (or $pbsserver) and restart pbs_mom", file.display());
    let addresses = server.to_socket_addrs().map_err(|_| {
        (
            format!("the server's name, {name}, does not resolve"),
            format!("add it to /etc/hosts or to DNS, {elsewhere}"),
        )
    })?;
    let mut failure = (String::new(), io::Error::from(ErrorKind::NotFound));
    for address in addresses {
        match TcpStream::connect_timeout(&address, CONNECT_LIMIT) {
            Ok(_) => return Ok(()),
            Err(error) => failure = (address.ip().to_string(), error),
        }
    }
    let (ip, error) = failure;
    Err(match error.kind() {
        ErrorKind::ConnectionRefused => (
            format!("nothing listens at port {port} of {name} ({ip})"),
            format!("start pbs_server there and open the port in its firewall, {elsewhere}"),
        ),
        _ => (
            format!("port {port} of {name} ({ip}) cannot be reached: {error}"),
            "see that the host is up at that address, and open the port in its firewall".into(),
        ),
    })
}

/// Asks for a renewal, as the MOM does, and throws it away. Its date is the server's time.
fn show_certificate(
    host: &ThisHost,
    servers: &[&String],
    report: &mut Report,
) -> Result<(), Obstacle> {
    let tls = host.mom.tls();
    // The key is root's alone.
    if tls.read_dir().is_err() {
        return Ok(());
    }
    let name = node_name(&tls).unwrap_or_else(|_| host.name.clone());
    let rejoin = || {
        format!(
            "on the head node, run `torsion token {name}` (with --login for a login node), and here the command that it prints"
        )
    };
    let candidate = Candidate::with_files(&tls)
        .map_err(|error| (format!("its certificate cannot be used: {error:#}"), rejoin()))?;
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() else {
        return Ok(());
    };
    let mut failure = None;
    // Only the one that leads can answer.
    for server in servers {
        match Window::around(|| runtime.block_on(candidate.apply(server))) {
            (Ok(papers), window) => {
                let issued = Holder::in_pem(&papers.certificate).and_then(|holder| holder.issued);
                if let Some(skew) =
                    issued.and_then(|seconds| window.skew(seconds.saturating_mul(1000)))
                {
                    report.add(
                        Warning,
                        &host.name,
                        format!("the server's clock is {skew} this host's"),
                        clock::FIX,
                    );
                }
                return Ok(());
            }
            (Err(Error::Refused(why)), _) => {
                return Err((format!("its certificate is refused: {why}"), rejoin()));
            }
            (Err(error), _) => {
                failure = Some(format!("{server} does not answer as a server that leads: {error}"))
            }
        }
    }
    let fix =
        "run `torsion doctor` there, and see that it is not Torque's pbs_server that has the port";
    failure.map_or(Ok(()), |problem| Err((problem, fix.into())))
}
