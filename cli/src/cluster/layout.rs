//! The directory of a local cluster: `env`, `bin/`, `include/`, `lib/`, and a home for each daemon.

use std::{
    env,
    fs::{self, Permissions},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use torsion_proto::{
    BIN_VARIABLE,
    host::{MomHome, ServerHome, files},
};

use torsion_client::HOME_VARIABLE;

use super::link::link_commands;

/// Below the range of outgoing connections, so that none takes the port while the server restarts.
const PORTS: std::ops::Range<u16> = 15100..32000;

pub const MOST_SERVERS: u32 = 7;

const STICKY: u32 = 0o1000;

pub struct Layout {
    root: PathBuf,
}

impl Layout {
    pub fn existing(directory: &Path) -> Result<Self> {
        let layout = Self::at(directory)?;
        ensure!(layout.server().private().is_dir(), "{} holds no cluster", directory.display());
        Ok(layout)
    }

    pub fn prepare(directory: &Path) -> Result<Self> {
        if !directory.exists() {
            directory.parent().map(fs::create_dir_all).transpose()?;
            files::create_directory(directory, 0o755)?;
        }
        let layout = Self::at(directory)?;
        if !layout.server().private().is_dir() {
            let names = ["env", "bin", "lib", "include"].map(|name| layout.root.join(name));
            if let Some(path) = names.iter().find(|path| path.symlink_metadata().is_ok()) {
                bail!("{} is in the way; give the cluster a directory of its own", path.display());
            }
        }
        if geteuid().is_root() {
            layout.guard_and_open()?;
        }
        let for_c = ["include", "lib"].map(|name| layout.root.join(name));
        for directory in [layout.bin(), layout.server().root().into()].into_iter().chain(for_c) {
            files::create_directory(&directory, 0o755)?;
            check_owner(&directory)?;
        }
        files::create_directory(&layout.server().private(), 0o750)?;
        Ok(layout)
    }

    fn at(directory: &Path) -> Result<Self> {
        let root = directory
            .canonicalize()
            .with_context(|| format!("cannot find {}", directory.display()))?;
        let is_usable = root.to_str().is_some_and(|text| !text.contains([':', '\n']));
        ensure!(is_usable, "{root:?} cannot go on PATH: it must be UTF-8, without a colon");
        check_owner(&root)?;
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn bin(&self) -> PathBuf {
        self.root.join("bin")
    }

    pub fn env_file(&self) -> PathBuf {
        self.root.join("env")
    }

    pub fn server(&self) -> ServerHome {
        ServerHome::new(self.root.join("server"))
    }

    /// `server`, `server2`, and so on.
    pub fn numbered_server(&self, number: u32) -> (String, ServerHome) {
        let name = if number == 1 { "server".into() } else { format!("server{number}") };
        (name.clone(), ServerHome::new(self.root.join(name)))
    }

    /// The names and homes of the servers that have ever been set up here.
    pub fn servers(&self) -> impl Iterator<Item = (String, ServerHome)> {
        let all = (1..=MOST_SERVERS).map(|number| self.numbered_server(number));
        all.filter(|(_, home)| home.private().is_dir() && check_owner(home.root()).is_ok())
    }

    /// The names and homes of the nodes that have ever been set up here.
    pub fn moms(&self) -> impl Iterator<Item = (String, MomHome)> {
        let moms =
            (1..).map(|number| format!("n{number}")).map(|name| (name.clone(), self.mom(&name)));
        moms.take_while(|(_, home)| home.private().is_dir() && check_owner(home.root()).is_ok())
    }

    fn mom(&self, name: &str) -> MomHome {
        MomHome::new(self.root.join(name))
    }

    /// A user who could rename a daemon's home could become root.
    fn guard_and_open(&self) -> Result<()> {
        let mode = fs::metadata(&self.root)?.mode();
        // Users must be able to get in; but a directory with other things in it may be closed for a reason.
        let open = if fs::read_dir(&self.root)?.next().is_none() { 0o055 } else { 0 };
        let sticky = if mode & 0o022 == 0 { 0 } else { STICKY };
        Ok(fs::set_permissions(&self.root, Permissions::from_mode(mode | open | sticky))?)
    }

    /// A directory above the cluster's in which another user could swap it for one of their own.
    pub fn unsafe_ancestor(&self) -> Option<&Path> {
        let is_open = |found: fs::Metadata| found.mode() & 0o002 != 0 && found.mode() & STICKY == 0;
        self.root
            .ancestors()
            .find(|path| check_owner(path).is_err() || fs::metadata(path).is_ok_and(is_open))
    }

    /// The cluster's directory, or one above it, that keeps other users out.
    pub fn closed_ancestor(&self) -> Option<&Path> {
        self.root
            .ancestors()
            .find(|path| fs::metadata(path).is_ok_and(|found| found.mode() & 0o001 == 0))
    }

    /// A copy of this binary, since other users may not be able to reach the original.
    pub fn install_commands(&self) -> Result<()> {
        files::replace(&self.bin().join("torsion"), fs::read("/proc/self/exe")?, 0o755)?;
        link_commands(Path::new("torsion"), &self.bin())?;
        crate::tasks::library::install(&self.root)?;
        let quoted = |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(String::from);
        let (home, bin) = (quoted(self.server().root())?, quoted(&self.bin())?);
        files::replace(
            &self.env_file(),
            format!("export {HOME_VARIABLE}={home}\nexport PATH={bin}:\"$PATH\"\n"),
            0o644,
        )
    }

    /// Gives each daemon a home and a free port. One of several servers keeps its port, by which
    /// the others know it.
    pub fn set_up_daemons(&self, servers: &[(String, ServerHome)], nodes: &[String]) -> Result<()> {
        let mut addresses = free_addresses(nodes.len() + servers.len())?
            .into_iter()
            .map(|address| format!("{address}\n"));
        let (server, mut address) = (self.server(), String::new());
        for ((name, home), free) in servers.iter().zip(&mut addresses) {
            files::create_directory(home.root(), 0o755)?;
            check_owner(home.root())?;
            files::create_directory(&home.private(), 0o750)?;
            if !home.replica().exists() {
                files::replace(&home.address(), free, 0o644)?;
            }
            address += &fs::read_to_string(home.address())?;
            let others = servers.iter().filter(|(other, _)| other != name);
            let others: String = others.map(|(other, _)| format!("../{other}\n")).collect();
            if !others.is_empty() {
                files::replace(&home.other_homes(), others, 0o644)?;
            }
        }
        create_if_missing(&server.torque_cfg())?;
        for (name, own_address) in nodes.iter().zip(addresses) {
            let home = self.mom(name);
            files::create_directory(home.root(), 0o755)?;
            check_owner(home.root())?;
            files::create_directory(&home.private(), 0o751)?;
            files::replace(&home.server_name(), &address, 0o644)?;
            files::replace(&home.address(), own_address, 0o644)?;
            create_if_missing(&home.config())?;
            let own = [(BIN_VARIABLE, self.bin()), (HOME_VARIABLE, server.root().into())];
            set_job_variables(&home, &own)?;
        }
        Ok(())
    }
}

/// Sets these in the node's `pbs_environment`, and keeps its other lines.
pub fn set_job_variables(home: &MomHome, own: &[(&str, PathBuf)]) -> Result<()> {
    let old = files::read_optional(&home.environment())?;
    let old = old.unwrap_or_else(|| format!("LANG={}", env::var("LANG").unwrap_or("C".into())));
    let kept = old
        .lines()
        .filter(|line| !own.iter().any(|(name, _)| line.starts_with(&format!("{name}="))));
    let lines = kept
        .map(String::from)
        .chain(own.iter().map(|(name, path)| format!("{name}={}", path.display())));
    files::replace(&home.environment(), lines.map(|line| line + "\n").collect::<String>(), 0o644)
}

fn check_owner(directory: &Path) -> Result<()> {
    match fs::symlink_metadata(directory)?.uid() {
        owner if owner == geteuid().as_raw() => Ok(()),
        owner => bail!(
            "{} belongs to another user (uid {owner}), who could tamper with the daemons",
            directory.display()
        ),
    }
}

fn create_if_missing(path: &Path) -> Result<()> {
    if path.exists() { Ok(()) } else { files::replace(path, "", 0o644) }
}

/// On one of loopback's 16 million addresses, so that no other cluster takes a port of this one's
/// before its daemon listens, or while that restarts.
fn free_addresses(count: usize) -> Result<Vec<SocketAddr>> {
    let ip = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    let first = fastrand::u16(PORTS);
    let addresses =
        (first..PORTS.end).chain(PORTS.start..first).map(|port| SocketAddr::from((ip, port)));
    let free: Vec<_> =
        addresses.filter(|address| TcpListener::bind(address).is_ok()).take(count).collect();
    ensure!(free.len() == count, "cannot listen on {ip}; is the loopback interface up?");
    Ok(free)
}
