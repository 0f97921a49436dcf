//! `pbs_server` and `pbs_mom`: their command lines, and starting them in the background.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Write},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitCode, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use clap::{Args, CommandFactory, Parser};
use torsion_client::Client;
use torsion_mom::Mode;
use torsion_proto::{
    host::{MomHome, PidLock, ServerHome, files},
    wire::batch::Object,
};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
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
    /// Stay in the foreground, and log to standard error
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
    conclude(SERVER, || {
        let home = ServerHome::new(std::path::absolute(home)?);
        if !foreground {
            return Daemon::server(&home).detach();
        }
        log_to_stderr();
        torsion_server::run(&home)
    })
}

fn mom(arguments: Vec<OsString>) -> ExitCode {
    let MomOptions { common, drain, factory, init } = MomOptions::parse_from(arguments);
    conclude(MOM, || {
        let home = MomHome::new(std::path::absolute(common.home)?);
        if init {
            return torsion_mom::run_init();
        }
        if factory {
            return torsion_mom::run_factory(&home);
        }
        if !common.foreground && !drain {
            return Daemon::mom(&home).detach();
        }
        log_to_stderr();
        torsion_mom::run(&home, if drain { Mode::Drain } else { Mode::Serve })
    })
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

fn log_to_stderr() {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        // It tells of every message; the server says what matters in its own words.
        .with(
            Targets::new()
                .with_default(LevelFilter::INFO)
                .with_target("openraft", LevelFilter::OFF),
        )
        .init();
}

pub struct Daemon {
    name: &'static str,
    home: PathBuf,
    pub lock: PathBuf,
    log: PathBuf,
    /// Commands give up at once where there is none.
    socket: Option<PathBuf>,
}

impl Daemon {
    pub fn server(home: &ServerHome) -> Self {
        Self {
            name: SERVER,
            home: home.root().into(),
            lock: home.lock(),
            log: home.log(),
            socket: Some(home.socket()),
        }
    }

    pub fn mom(home: &MomHome) -> Self {
        Self {
            name: MOM,
            home: home.root().into(),
            lock: home.lock(),
            log: home.log(),
            socket: None,
        }
    }

    /// Starts it in the background, from the links in `bin` or else from this binary.
    pub fn spawn(&self, bin: Option<&Path>, flag: &str) -> Result<Child> {
        files::create_directory(&self.home, 0o755)?;
        files::create_directory(self.log.parent().unwrap_or(&self.home), 0o755)?;
        let log = (File::options().append(true).create(true).mode(0o644).open(&self.log))
            .with_context(|| format!("cannot write {}", self.log.display()))?;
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

    pub fn detach(&self) -> Result<()> {
        let mut child = self.spawn(None, "-D")?;
        while PidLock::holder(&self.lock).is_none_or(|pid| pid.as_raw() as u32 != child.id())
            || self.socket.as_ref().is_some_and(|socket| !socket.exists())
        {
            self.check(&mut child)?;
            thread::sleep(Duration::from_millis(5));
        }
        if self.socket.is_some() {
            // Answered, or broken off, once it has checked and loaded its store.
            let client = Client::at(ServerHome::new(&self.home));
            let _ = client.with_patience(Duration::ZERO).describe(Object::Server, "");
        }
        // Most mistakes in its files come to light just after it has the lock.
        thread::sleep(Duration::from_millis(200));
        self.check(&mut child)
    }
}
