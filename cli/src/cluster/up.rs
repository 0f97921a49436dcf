//! `torsion up`.

use std::{
    env,
    ffi::OsString,
    fs,
    io::{self, Write},
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{Child, Command, ExitCode},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, value_parser};
use nix::{
    sys::signal::{SigSet, Signal, kill},
    unistd::{Pid, geteuid},
};
use torsion_proto::{
    host::{self, ServerHome, files},
    limits,
    wire::{
        batch::{Object, manage::Verb},
        membership::{petition::Invite, server_status::Role},
    },
};

use super::{
    down, join,
    layout::{Layout, MOST_SERVERS},
    servers,
    settings::{self, manage},
    token, wait_until,
};
use crate::{
    daemons::{Daemon, conclude},
    policy,
};
use torsion_client::{Client, HOME_VARIABLE};

const START_LIMIT: Duration = Duration::from_secs(120);

/// Starts a real cluster on this machine: a server and nodes n1, n2... as separate processes, with
/// a queue `batch`. Started by root it serves every local user, and otherwise only you.
#[derive(Parser)]
#[command(name = "torsion up", bin_name = "torsion up")]
pub struct Options {
    /// Where the cluster keeps its state; a later `up` there finds the queue again [default: a
    /// temporary directory]
    #[arg(long, value_name = "D")]
    dir: Option<PathBuf>,
    /// How many nodes [default: 1, or as before]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000))]
    nodes: Option<u32>,
    /// Slots on each node, which may be more than the real cores [default: those, or as before]
    #[arg(long, value_name = "P", value_parser = value_parser!(u32).range(1..=i64::from(limits::NODE_SLOTS)))]
    np: Option<u32>,
    /// How many servers; three survive the loss of one [default: 1, or as before]
    #[arg(long, value_name = "S", value_parser = value_parser!(u32).range(1..=i64::from(MOST_SERVERS)))]
    servers: Option<u32>,
    /// Install this maui.cfg as the scheduling policy [default: Torsion's own, or as before]
    #[arg(long, value_name = "FILE")]
    sched_config: Option<PathBuf>,
    /// Return once every node is up, and leave the cluster running
    #[arg(long, conflicts_with = "command")]
    detach: bool,
    /// Run this on the cluster, then stop it [default: your shell]
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let options = Options::parse_from(arguments);
    let mut status = ExitCode::SUCCESS;
    let outcome = conclude("torsion up", || up(&options).map(|code| status = code));
    if outcome == ExitCode::SUCCESS { status } else { outcome }
}

fn up(options: &Options) -> Result<ExitCode> {
    let policy = options.sched_config.as_deref().map(policy::usable_text).transpose()?;
    let directory = match &options.dir {
        Some(directory) => directory.clone(),
        None => tempfile::Builder::new().prefix("torsion-").tempdir()?.keep(),
    };
    let layout = Layout::prepare(&directory)?;
    let root = layout.root().display();
    let daemons = (layout.servers().map(|(_, home)| Daemon::server(&home)))
        .chain(layout.moms().map(|(_, home)| Daemon::mom(&home)));
    if daemons.into_iter().any(|daemon| daemon.pid().is_some()) {
        bail!("a cluster is already running in {root}; stop it with: torsion down --dir {root}");
    }
    if let Some(closed) = layout.closed_ancestor().filter(|_| geteuid().is_root()) {
        tell(format_args!(
            "other users cannot reach this cluster, since {} is closed to them",
            closed.display()
        ));
    }
    if let Some(open) = layout.unsafe_ancestor().filter(|_| geteuid().is_root()) {
        tell(format_args!(
            "whoever can write {} can tamper with these daemons, which run as root",
            open.display()
        ));
    }
    if let Err(error) = start(&layout, options, policy) {
        down::stop_daemons(&layout)?;
        return Err(error);
    }
    if options.detach {
        tell(format_args!("the cluster is up; use it with: . {}", layout.env_file().display()));
        return Ok(ExitCode::SUCCESS);
    }
    let status = attend(&layout, &options.command);
    down::stop(&layout)?;
    if options.dir.is_none() {
        remove_temporary(&layout)?;
    }
    status
}

fn start(layout: &Layout, options: &Options, policy: Option<String>) -> Result<()> {
    let server = layout.server();
    let listed = files::read_optional(&server.nodes())?.unwrap_or_default();
    let name_in = |line: &str| line.split_whitespace().next().unwrap_or_default().to_owned();
    let listed: Vec<String> =
        files::setting_lines(&listed).map(|(_, line)| name_in(line)).collect();
    let before: Vec<String> =
        layout.moms().map(|(name, _)| name).filter(|name| listed.contains(name)).collect();
    let nodes = match options.nodes.or(before.is_empty().then_some(1)) {
        Some(count) => (1..=count).map(|number| format!("n{number}")).collect(),
        None => before.clone(),
    };
    let (old, new) = servers_for(layout, options)?;
    layout.install_commands()?;
    layout.set_up_daemons(&[&old[..], &new].concat(), &nodes)?;
    let mut running = Vec::new();
    for (_, home) in &old {
        if let Some(text) = &policy {
            files::replace(&home.maui_cfg(), text, 0o644)?;
        }
        running.push(spawn(layout, Daemon::server(home))?);
    }
    let mut client = Client::at(server.clone()).with_patience(Duration::ZERO);
    wait_for(&mut running, "the server", || Ok(client.describe(Object::Server, "").is_ok()))?;
    let mut client = Client::at(server);
    settings::furnish(&mut client, &[("acl_roots", "root@*"), ("ignore_node_load", "True")])?;
    for name in before.iter().filter(|name| !nodes.contains(name)) {
        manage(&mut client, Verb::Delete, Object::Node, name, &[])?;
    }
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    for name in &nodes {
        let (verb, slots) = match listed.contains(name) {
            true => (Verb::Set, options.np),
            false => (Verb::Create, options.np.or(Some(cores))),
        };
        if let Some(slots) = slots {
            manage(&mut client, verb, Object::Node, name, &[("np", &slots.to_string())])?;
        }
    }
    for (name, home) in &new {
        let (token, others) = servers::invite(&mut client, name)?;
        servers::enrol(home, &others, &token, (name, None), START_LIMIT)?;
        running.push(spawn(layout, Daemon::server(home))?);
    }
    wait_for(&mut running, "the servers", || {
        let is_in = |role| matches!(role, Role::Single | Role::Leader | Role::Follower);
        let all = servers::list(&mut client).unwrap_or_default();
        Ok(!all.is_empty() && all.iter().all(|status| is_in(status.role())))
    })?;
    for (name, home) in layout.moms().filter(|(name, _)| nodes.contains(name)) {
        let invite = Invite {
            hosts: vec![name.clone()],
            seconds: START_LIMIT.as_secs(),
            ..Invite::default()
        };
        let (token, address) = token::make(&mut client, invite)?;
        join::enrol(
            &home,
            &host::server_list(&address).collect::<Vec<_>>(),
            &token,
            &name,
            START_LIMIT,
        )?;
        running.push(spawn(layout, Daemon::mom(&home))?);
    }
    wait_for(&mut running, "the nodes", || {
        let statuses = client.describe(Object::Node, "")?;
        Ok(statuses.iter().all(|node| node.get("status").is_some() || !nodes.contains(&node.name)))
    })
}

type Servers = Vec<(String, ServerHome)>;

/// Those that there are, and those that are to join them.
fn servers_for(layout: &Layout, options: &Options) -> Result<(Servers, Servers)> {
    let mut old: Servers = layout.servers().filter(|(_, home)| home.replica().exists()).collect();
    if old.is_empty() {
        old.push(layout.numbered_server(1));
    }
    let wanted = options.servers.map_or(old.len(), |count| count as usize);
    ensure!(
        wanted >= old.len(),
        "this cluster has {} servers; start it, run `torsion servers remove NAME`, and remove that \
         server's server_priv",
        old.len()
    );
    let all = (1..=MOST_SERVERS).map(|number| layout.numbered_server(number));
    let new = all.filter(|(name, _)| old.iter().all(|(known, _)| known != name));
    let new = new.take(wanted - old.len()).collect();
    Ok((old, new))
}

fn spawn(layout: &Layout, daemon: Daemon) -> Result<(Child, Daemon)> {
    Ok((daemon.spawn(Some(&layout.bin()), "-D")?, daemon))
}

fn wait_for(
    running: &mut [(Child, Daemon)],
    what: &str,
    mut is_ready: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let ready = wait_until(START_LIMIT, || {
        running.iter_mut().try_for_each(|(child, daemon)| daemon.check(child))?;
        is_ready()
    });
    ensure!(ready?, "{what} did not come up in {} seconds", START_LIMIT.as_secs());
    Ok(())
}

/// Runs the command, or a shell, to its end. A signal must not keep us from stopping the cluster.
fn attend(layout: &Layout, command: &[OsString]) -> Result<ExitCode> {
    let shell = [env::var_os("SHELL").unwrap_or_else(|| "/bin/sh".into())];
    if command.is_empty() {
        tell(format_args!(
            "the cluster is up in {}; leave this shell to stop it",
            layout.root().display()
        ));
    }
    let command = if command.is_empty() { &shell } else { command };
    let path = env::var_os("PATH").unwrap_or_default();
    let mut child = Command::new(&command[0])
        .args(&command[1..])
        .env("PATH", env::join_paths([layout.bin()].into_iter().chain(env::split_paths(&path)))?)
        .env(HOME_VARIABLE, layout.server().root())
        .spawn()
        .with_context(|| format!("cannot run {}", command[0].display()))?;
    let watched = SigSet::from_iter([
        Signal::SIGCHLD,
        Signal::SIGINT,
        Signal::SIGQUIT,
        Signal::SIGTERM,
        Signal::SIGHUP,
    ]);
    watched.thread_block()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(ExitCode::from(
                status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8,
            ));
        }
        // The terminal sends the other two to the command itself.
        if let signal @ (Signal::SIGTERM | Signal::SIGHUP) = watched.wait()? {
            kill(Pid::from_raw(child.id() as i32), signal)?;
        }
    }
}

/// Output that could not be delivered is not thrown away with the rest.
fn remove_temporary(layout: &Layout) -> Result<()> {
    let holds_output =
        |path: &PathBuf| fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some());
    match layout.moms().map(|(_, home)| home.undelivered()).find(holds_output) {
        Some(path) => tell(format_args!("undelivered output is kept in {}", path.display())),
        None => fs::remove_dir_all(layout.root())?,
    }
    Ok(())
}

fn tell(message: std::fmt::Arguments) {
    let _ = writeln!(io::stderr(), "torsion: {message}");
}
