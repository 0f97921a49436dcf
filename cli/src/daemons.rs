//! `pbs_server` and `pbs_mom`: their command lines, and starting them in the background.

mod log;
pub mod torque;

use std::{
    ffi::OsString,
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitCode, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use clap::{Args, CommandFactory, Parser};
use nix::unistd::Pid;
use torsion_client::Client;
use torsion_mom::Mode;
use torsion_proto::{
    host::{MomHome, PidLock, ServerHome, files},
    wire::batch::Object,
};

use crate::Program;

pub const PROGRAMS: &[Program] = &[
    Program {
        name: SERVER,
        summary: "Keep the jobs, and decide where they run",
        run: server,
        definition: ServerOptions::command,
    },
    Program {
        name: MOM,
        summary: "Run jobs on this node",
        run: mom,
        definition: MomOptions::command,
    },
];

const SERVER: &str = "pbs_server";
const MOM: &str = "pbs_mom";

#[derive(Args)]
struct Common {
    /// Stay in the foreground, and log to standard error. TORSION_LOG in the environment sets the
    /// level: error, warn or info
    #[arg(short = 'D')]
    foreground: bool,
    /// The daemon's home
    #[arg(short = 'd', value_name = "HOME", default_value = ServerHome::DEFAULT)]
    home: PathBuf,
}

/// Keeps the jobs, and decides where they run. Stopping it leaves running jobs alone.
#[derive(Parser)]
#[command(name = SERVER, version)]
struct ServerOptions {
    #[command(flatten)]
    common: Common,
}

/// Runs jobs on this node. Stopping it leaves running jobs alone.
#[derive(Parser)]
#[command(name = MOM, version)]
struct MomOptions {
    #[command(flatten)]
    common: Common,
    /// Instead, end every job on this node and exit; no other MOM may be running
    #[arg(long)]
    drain: bool,
    #[arg(long = torsion_mom::FACTORY_FLAG, hide = true)]
    factory: bool,
    #[arg(long = torsion_mom::INIT_FLAG, hide = true)]
    init: bool,
}

fn server(arguments: Vec<OsString>) -> ExitCode {
    let Common { foreground, home } = ServerOptions::parse_from(arguments).common;
    live(SERVER, || {
        let home = ServerHome::new(std::path::absolute(home)?);
        torque::keep_out(home.root())?;
        if !foreground {
            return Daemon::server(&home).detach(None);
        }
        log::start(home.log())?;
        torsion_server::run(&home)
    })
}

fn mom(arguments: Vec<OsString>) -> ExitCode {
    let MomOptions { common, drain, factory, init } = MomOptions::parse_from(arguments);
    live(MOM, || {
        let home = MomHome::new(std::path::absolute(common.home)?);
        if init {
            return torsion_mom::run_init();
        }
        if factory {
            return torsion_mom::run_factory(&home);
        }
        torque::keep_out(home.root())?;
        if !common.foreground && !drain {
            return Daemon::mom(&home).detach(None);
        }
        log::start(home.log())?;
        torsion_mom::run(&home, if drain { Mode::Drain } else { Mode::Serve })
    })
}

/// As `conclude`, for a daemon.
fn live(name: &str, run: impl FnOnce() -> Result<()>) -> ExitCode {
    let outcome = run().map_err(|error| log::last_words(format_args!("{name}: {error:#}")));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

pub fn conclude(name: &str, run: impl FnOnce() -> Result<()>) -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "{name}: {error:#}");
            ExitCode::FAILURE
        }
    }
}

pub struct Daemon {
    pub name: &'static str,
    /// systemd's, for the host's own.
    pub unit: &'static str,
    pub home: PathBuf,
    lock: PathBuf,
    pub log: PathBuf,
    /// Commands give up at once where there is none.
    socket: Option<PathBuf>,
}

impl Daemon {
    pub fn server(home: &ServerHome) -> Self {
        Self {
            name: SERVER,
            unit: "torsion-server.service",
            home: home.root().into(),
            lock: home.lock(),
            log: home.log(),
            socket: Some(home.socket()),
        }
    }

    pub fn mom(home: &MomHome) -> Self {
        Self {
            name: MOM,
            unit: "torsion-mom.service",
            home: home.root().into(),
            lock: home.lock(),
            log: home.log(),
            socket: None,
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        PidLock::holder(&self.lock)
    }

    /// Starts it in the background, from the links in `bin` or else from this binary.
    pub fn spawn(&self, bin: Option<&Path>, flag: &str) -> Result<Child> {
        files::create_directory(&self.home, 0o755)?;
        files::create_directory(self.log.parent().unwrap_or(&self.home), 0o755)?;
        let log =
            log::open(&self.log).with_context(|| format!("cannot write {}", self.log.display()))?;
        let program = bin.map_or_else(std::env::current_exe, |bin| Ok(bin.join(self.name)))?;
        let mut command = Command::new(&program);
        command
            .arg0(self.name)
            .args([flag, "-d"])
            .arg(&self.home)
            .current_dir("/")
            .process_group(0);
        let spawned = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn();
        spawned.with_context(|| format!("cannot run {}", program.display()))
    }

    /// An error, in the daemon's own last words, if it has exited with one.
    pub fn check(&self, child: &mut Child) -> Result<()> {
        if child.try_wait()?.is_some_and(|status| !status.success()) {
            let log = files::read_optional(&self.log)?.unwrap_or_default();
            bail!("{}", log.lines().last().unwrap_or("a daemon has exited"));
        }
        Ok(())
    }

    pub fn detach(&self, bin: Option<&Path>) -> Result<()> {
        let mut child = self.spawn(bin, "-D")?;
        let own = Some(Pid::from_raw(child.id() as i32));
        self.await_start(|| self.check(&mut child).map(|()| self.pid() == own))
    }

    /// `has_lock` fails once the daemon has exited.
    pub fn await_start(&self, mut has_lock: impl FnMut() -> Result<bool>) -> Result<()> {
        while !has_lock()? || self.socket.as_ref().is_some_and(|socket| !socket.exists()) {
            thread::sleep(Duration::from_millis(5));
        }
        if self.socket.is_some() {
            // Answered, or broken off, once it has checked and loaded its store.
            let client = Client::at(ServerHome::new(&self.home));
            let _ = client.with_patience(Duration::ZERO).describe(Object::Server, "");
        }
        // Most mistakes in its files come to light just after it has the lock.
        thread::sleep(Duration::from_millis(200));
        has_lock().map(drop)
    }
}
