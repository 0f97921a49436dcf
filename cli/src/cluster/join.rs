//! `torsion join`.

use std::{
    ffi::OsString,
    fs,
    io::{self, Write},
    path::{self, Path, PathBuf},
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use clap::Parser;
use torsion_client::HOME_VARIABLE;
use torsion_proto::{
    host::{self, MomHome, PidLock, files},
    tls::enrolment::{Candidate, Error, Token},
    wire::membership::Papers,
};

use super::layout::set_job_variables;
use crate::daemons::{Daemon, conclude};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Makes a key for this host, has the server certify it, and starts pbs_mom. `torsion token` on the
/// server's host prints this command whole.
#[derive(Parser)]
#[command(name = "torsion join", bin_name = "torsion join")]
pub struct Options {
    #[arg(value_name = "SERVER[:PORT]")]
    server: String,
    /// Or `-`, to read it from standard input, where no other user can see it
    token: String,
    /// The name to join under [default: this host's]
    #[arg(long)]
    name: Option<String>,
    /// The MOM's home
    #[arg(short = 'd', value_name = "HOME", default_value = MomHome::DEFAULT)]
    home: PathBuf,
    /// For how long to keep trying a server that does not answer
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    wait: u64,
    /// Leave starting pbs_mom to a service manager
    #[arg(long)]
    no_start: bool,
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let options = Options::parse_from(arguments);
    conclude("torsion join", || join(options))
}

fn join(options: Options) -> Result<()> {
    let token = read_token(options.token)?;
    let home = MomHome::new(path::absolute(&options.home)?);
    let servers: Vec<_> = host::server_list(&options.server).collect();
    // Before the token is spent.
    home.root().parent().map(fs::create_dir_all).transpose()?;
    files::create_directory(home.root(), 0o755)?;
    files::create_directory(&home.private(), 0o751)?;
    let name = options.name.unwrap_or_else(host::name);
    let name = enrol(&home, &servers, &token, &name, Duration::from_secs(options.wait))?;

    let old_servers = files::read_optional(&home.server_name())?;
    let new_servers = servers.join(",") + "\n";
    files::replace(&home.server_name(), &new_servers, 0o644)?;
    if home.root() != Path::new(MomHome::DEFAULT) {
        set_job_variables(&home, &[(HOME_VARIABLE, home.root().into())])?;
    }
    let next = match PidLock::holder(&home.lock()) {
        Some(_) if old_servers == Some(new_servers) => "pbs_mom takes the new key by itself",
        Some(_) => "restart pbs_mom",
        None if options.no_start => "start pbs_mom",
        None => Daemon::mom(&home).detach().map(|()| "pbs_mom is running")?,
    };
    Ok(writeln!(io::stdout(), "joined as {name}; {next}")?)
}

pub fn read_token(typed: String) -> Result<Token> {
    let text = if typed == "-" { io::read_to_string(io::stdin())? } else { typed };
    text.trim_start_matches('\u{feff}').parse()
}

/// Leaves a key and its certificate in `home`, and returns the name in that.
pub fn enrol(
    home: &MomHome,
    servers: &[String],
    token: &Token,
    name: &str,
    patience: Duration,
) -> Result<String> {
    if !torsion_proto::tls::is_name(name) {
        bail!("{name:.300} is not a host name that a certificate can hold");
    }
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
    for server in servers.iter().cycle() {
        match runtime.block_on(candidate.apply(server)) {
            Ok(papers) => return Ok(papers),
            Err(Error::Refused(why)) => bail!(why),
            Err(error) if began.elapsed() >= patience => bail!("cannot join {server}: {error}"),
            Err(_) => thread::sleep(pause / servers.len() as u32),
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    bail!("name the server")
}
