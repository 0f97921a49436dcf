//! What `torsion doctor` asks of the MOM: whether jobs would find here all that they need. It only
//! reports; the doctor judges.

use std::{
    fs, io,
    net::{SocketAddr, ToSocketAddrs, UdpSocket},
    path::Path,
    process::Stdio,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use nix::unistd::geteuid;
use tokio::{
    io::AsyncReadExt, net::TcpStream, process::Command, task::spawn_blocking, time::timeout,
};
use torsion_proto::{
    host::{
        accounts::{self, Account, Who},
        files,
    },
    resources,
    wire::tunnel::{
        Examination, Questions,
        examination::{Route, User},
    },
};

use super::{Inputs, site};
use crate::{launch::Site, shepherd::cgroup::Layout};

/// A firewall drops packets without a word.
const PATIENCE: Duration = Duration::from_secs(5);
/// A user's own files decide what ssh prints.
const MOST_SAID_BYTES: u64 = 64 << 10;

pub(super) async fn answer(questions: Questions, inputs: &Inputs) -> Option<Examination> {
    let (site, servers) = inputs.ask(|mom| (mom.site.current(), mom.site.servers())).await?;
    let Questions { users, submit_hosts, tries_logins, sister } = questions;
    let own = site.clone();
    // A directory service or a file server may hang.
    let looking = spawn_blocking(move || look(&own, users, &servers.unwrap_or_default()));
    let (mut found, accounts) = looking.await.ok()?;
    for host in submit_hosts.into_iter().filter(|host| resources::is_label(host)) {
        let is_apart = |account: &&Arc<Account>| {
            site.within_reach(&host, &account.home.to_string_lossy()).is_none()
        };
        if let Some(account) = accounts.iter().find(is_apart) {
            let obstacle = error_in(try_route(&site, &host, account, tries_logins).await);
            found.routes.push(Route { host, user: account.name.clone(), obstacle });
        }
    }
    if let Ok(sister) = sister.parse() {
        found.sister_error = error_in(dial(sister).await);
    }
    found.clock_millis = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
    Some(found)
}

/// Also returns the accounts that this MOM could run a job under, but for root's.
fn look(site: &Site, users: Vec<String>, servers: &[String]) -> (Examination, Vec<Arc<Account>>) {
    let mut found = Examination {
        cgroup_shortfall: Layout::find().shortfall().unwrap_or_default(),
        config_error: error_in(site::read_config(&site.home).map(drop)),
        address: address(site, servers).map(|address| address.to_string()).unwrap_or_default(),
        undelivered_files: fs::read_dir(site.home.undelivered()).map_or(0, Iterator::count) as u64,
        ..Examination::default()
    };
    let mut served = Vec::new();
    for name in users {
        let account = accounts::look_up(&Who::Name(name.clone())).ok().flatten();
        let is_missing = |home: &&Path| home.try_exists().is_ok_and(|exists| !exists);
        let missing_home = account.as_ref().map(|it| it.home.as_path()).filter(is_missing);
        let missing_home = missing_home.map(|home| home.display().to_string()).unwrap_or_default();
        found.users.push(User { name, uid: account.as_ref().map(|it| it.uid), missing_home });
        let is_served = |uid| uid != 0 && (geteuid().is_root() || uid == geteuid().as_raw());
        served.extend(account.filter(|it| is_served(it.uid)));
    }
    (found, served)
}

/// Sisters are given the address from which a MOM reaches the server.
fn address(site: &Site, servers: &[String]) -> Option<SocketAddr> {
    let set = files::read_optional(&site.home.address()).ok()?.unwrap_or_default();
    let set = set.trim().parse().ok().filter(|set: &SocketAddr| !set.ip().is_unspecified());
    let routed = || {
        let server = servers.iter().flat_map(|server| server.to_socket_addrs()).flatten().next()?;
        // This sends nothing: it only has the kernel choose a route.
        let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
        socket.connect(server).and_then(|()| socket.local_addr()).ok()
    };
    set.or_else(routed).map(|own| SocketAddr::new(own.ip(), site.port))
}

/// Copies nothing. Of scp it tries the login; of another command, only that it is there.
async fn try_route(site: &Site, host: &str, account: &Account, tries_login: bool) -> Result<()> {
    let copier = Path::new(site.config.copy_command.first().context("there is no $rcpcmd")?);
    if copier.is_absolute() && !copier.exists() {
        bail!("there is no {}", copier.display());
    }
    if !tries_login || !copier.ends_with("scp") {
        return Ok(());
    }
    let mut ssh = Command::new(copier.with_file_name("ssh"));
    ssh.args(["-o", "BatchMode=yes", "--", host, "true"]).stdin(Stdio::null()).kill_on_drop(true);
    ssh.env_clear().current_dir("/").uid(account.uid).gid(account.primary_group.gid);
    let mut ssh =
        ssh.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().context("cannot run ssh")?;
    let mut said = Vec::new();
    let trial = async {
        if let Some(stderr) = ssh.stderr.take() {
            stderr.take(MOST_SAID_BYTES).read_to_end(&mut said).await?;
        }
        ssh.wait().await
    };
    if !timeout(PATIENCE, trial).await.ok().context("ssh gets no answer")??.success() {
        bail!("{}", String::from_utf8_lossy(&said).lines().last().unwrap_or("ssh fails"));
    }
    Ok(())
}

async fn dial(address: SocketAddr) -> Result<()> {
    let connected = timeout(PATIENCE, TcpStream::connect(address)).await;
    Ok(connected.unwrap_or(Err(io::ErrorKind::TimedOut.into())).map(drop)?)
}

fn error_in(outcome: Result<()>) -> String {
    outcome.err().map(|error| format!("{error:#}")).unwrap_or_default()
}
