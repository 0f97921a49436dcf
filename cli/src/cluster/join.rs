//! `torsion join`.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{self, Path, PathBuf},
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Parser};
use itertools::Itertools;
use torsion_client::HOME_VARIABLE;
use torsion_proto::{
    host::{self, MomHome, files},
    tls::{
        self,
        enrolment::{Candidate, Error, Token},
    },
    wire::membership::Papers,
};

use super::{layout::set_job_variables, service::Service};
use crate::daemons::{Daemon, conclude, torque};

const PATIENCE_SECONDS: u64 = 60;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Makes a key for this host, has the server certify it, and starts pbs_mom, as a service where
/// systemd runs. `torsion setup` or `torsion token` on the server's host prints this command whole.
#[derive(Parser)]
#[command(name = "torsion join", bin_name = "torsion join")]
pub struct Options {
    #[command(flatten)]
    application: Application,
    #[command(flatten)]
    sharing: Sharing,
}

/// What a host joins with, as a node or as a server.
#[derive(Args)]
pub struct Application {
    /// Several are joined by commas
    #[arg(value_name = "SERVER[:PORT]")]
    pub servers: String,
    /// Or `-`, to read it from standard input, where no other user can see it
    token: String,
    /// The name to join under [default: this host's]
    #[arg(long)]
    name: Option<String>,
    /// The daemon's home
    #[arg(short = 'd', value_name = "HOME", default_value = MomHome::DEFAULT)]
    home: PathBuf,
    /// For how long to keep trying servers that do not answer
    #[arg(long, value_name = "SECONDS", default_value_t = PATIENCE_SECONDS)]
    wait: u64,
    /// Neither start the daemon nor enable its service
    #[arg(long)]
    no_start: bool,
}

#[derive(Args)]
pub struct Sharing {
    /// A directory that is the same on all hosts, so that output is written there in place rather
    /// than copied with scp; may be repeated
    #[arg(long = "shared", value_name = "DIR", value_parser = shareable)]
    pub directories: Vec<String>,
}

fn shareable(path: &str) -> Result<String> {
    let is_plain = !path.contains(|c: char| c.is_whitespace() || c == '#');
    ensure!(path.starts_with('/') && is_plain, "it starts with /, and has no space or #");
    Ok(path.into())
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let Options { application, sharing } = Options::parse_from(arguments);
    conclude("torsion join", || Ok(writeln!(io::stdout(), "{}", join(&application, &sharing)?)?))
}

/// Returns what came of it, in words.
pub fn join(application: &Application, sharing: &Sharing) -> Result<String> {
    let (token, home) = (application.token()?, MomHome::new(application.home()?));
    let servers: Vec<_> = host::server_list(&application.servers).collect();
    // Before the token is spent.
    create_home(home.root())?;
    files::create_directory(&home.private(), 0o751)?;
    let service = application.service(Daemon::mom(&home))?;
    let name = enrol(&home, &servers, &token, &application.name(), application.patience())?;

    let old_servers = files::read_optional(&home.server_name())?;
    let new_servers = servers.join(",") + "\n";
    files::replace(&home.server_name(), &new_servers, 0o644)?;
    sharing.add_to(&home.config())?;
    if home.root() != Path::new(MomHome::DEFAULT) {
        set_job_variables(&home, &[(HOME_VARIABLE, home.root().into())])?;
    }
    let was_running = Daemon::mom(&home).pid().is_some();
    let next = match service.map(|service| service.start()).transpose()? {
        _ if was_running && old_servers == Some(new_servers) => {
            "pbs_mom takes the new key by itself".into()
        }
        _ if was_running => "restart pbs_mom".into(),
        started => started.unwrap_or_else(|| "start pbs_mom".into()),
    };
    Ok(format!("joined as {name}; {next}"))
}

impl Application {
    /// Of the server's own host.
    pub fn own(token: &Token, servers: String, name: String, home: &Path) -> Self {
        let (token, name, home) = (token.to_string(), Some(name), home.into());
        Self { servers, token, name, home, wait: PATIENCE_SECONDS, no_start: false }
    }

    pub fn token(&self) -> Result<Token> {
        let text =
            if self.token == "-" { io::read_to_string(io::stdin())? } else { self.token.clone() };
        text.trim_start_matches('\u{feff}').parse()
    }

    pub fn name(&self) -> String {
        self.name.clone().unwrap_or_else(host::name)
    }

    pub fn home(&self) -> Result<PathBuf> {
        let home = path::absolute(&self.home)?;
        torque::keep_out(&home).map(|()| home)
    }

    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.wait)
    }

    /// Unless starting it is left to the admin.
    pub fn service(&self, daemon: Daemon) -> Result<Option<Service>> {
        (!self.no_start).then(|| Service::prepare(daemon)).transpose()
    }
}

impl Sharing {
    fn add_to(&self, config: &Path) -> Result<()> {
        let old = files::read_optional(config)?.unwrap_or_default();
        let is_new = |line: &String| files::setting_lines(&old).all(|(_, known)| known != line);
        let lines =
            self.directories.iter().map(|directory| format!("$usecp *:{directory} {directory}"));
        let new = lines.unique().filter(is_new).join("\n");
        if new.is_empty() {
            return Ok(());
        }
        let gap = if old.is_empty() || old.ends_with('\n') { "" } else { "\n" };
        let file = File::options().append(true).create(true).mode(0o644).open(config);
        (file.and_then(|mut file| file.write_all(format!("{gap}{new}\n").as_bytes())))
            .with_context(|| format!("cannot write {}", config.display()))
    }
}

pub fn create_home(root: &Path) -> Result<()> {
    root.parent().map(fs::create_dir_all).transpose()?;
    files::create_directory(root, 0o755)
}

pub fn check_name(name: &str) -> Result<()> {
    ensure!(tls::is_name(name), "{name:.300} is not a host name that a certificate can hold");
    Ok(())
}

/// Leaves a key and its certificate in `home`, and returns the name in that.
pub fn enrol(
    home: &MomHome,
    servers: &[String],
    token: &Token,
    name: &str,
    patience: Duration,
) -> Result<String> {
    check_name(name)?;
    files::create_directory(&home.tls(), 0o700)?;
    tempfile::tempfile_in(home.tls())
        .with_context(|| format!("cannot write in {}", home.tls().display()))?;
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let candidate = Candidate::with_token(token, name, cores)?;
    let papers = apply(&candidate, servers, patience)?;
    candidate.keep(&papers, &home.tls()).map(|()| papers.name)
}

/// Asks each server in turn, since only the one that leads can answer.
pub fn apply(candidate: &Candidate, servers: &[String], patience: Duration) -> Result<Papers> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (began, mut pause) = (Instant::now(), Duration::from_millis(20));
    let mut failures = BTreeMap::new();
    for server in servers.iter().cycle() {
        match runtime.block_on(candidate.apply(server)) {
            Ok(papers) => return Ok(papers),
            Err(Error::Refused(why)) => bail!(why),
            Err(error) => failures.insert(server, format!("{server}: {error}")),
        };
        let is_each_asked = servers.iter().all(|server| failures.contains_key(server));
        if is_each_asked && began.elapsed() >= patience {
            bail!("cannot join {}", failures.values().join("; nor "));
        }
        thread::sleep(pause / servers.len() as u32);
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    bail!("name the server")
}
