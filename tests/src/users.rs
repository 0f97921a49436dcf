//! Who the tests act as. Under root, that is two ordinary accounts, which are made on first use.

use std::{
    fs::File,
    os::unix::{net::UnixStream, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use nix::unistd::{self, geteuid};
use rustix::thread::{Uid, set_thread_uid};
use torsion_proto::host::socket;

#[derive(Debug, Clone)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

pub fn is_root() -> bool {
    geteuid().is_root()
}

impl User {
    /// A second group of Ann's, which Bob is not in.
    pub const PROJECT: &str = "torsion-lab";

    /// Whoever runs the tests.
    pub fn admin() -> Self {
        unistd::User::from_uid(geteuid()).unwrap().unwrap().into()
    }

    /// An ordinary user; without root, the one who runs the tests.
    pub fn ann() -> Self {
        if is_root() {
            Self::ordinary("torsion-ann", &["--groups", Self::PROJECT])
        } else {
            Self::admin()
        }
    }

    /// Needs root.
    pub fn bob() -> Self {
        Self::ordinary("torsion-bob", &[])
    }

    fn ordinary(name: &str, options: &[&str]) -> Self {
        let lock = File::open(env!("CARGO_MANIFEST_DIR")).unwrap();
        lock.lock().unwrap();
        if unistd::User::from_name(name).unwrap().is_none() {
            let succeeds =
                |command: &mut Command| assert!(command.status().unwrap().success(), "{command:?}");
            succeeds(Command::new("groupadd").args(["--force", Self::PROJECT]));
            succeeds(
                Command::new("useradd")
                    .args(["--create-home", "--shell", "/bin/sh"])
                    .args(options)
                    .arg(name),
            );
        }
        unistd::User::from_name(name).unwrap().unwrap().into()
    }

    /// A command that runs as this user, in a plain environment.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.environment()).current_dir("/");
        if self.uid != geteuid().as_raw() {
            command.uid(self.uid).gid(self.gid);
        }
        command
    }

    /// A connection that the kernel says is this user's. It goes by the thread that connects.
    pub fn connect(&self, path: &Path) -> UnixStream {
        let (uid, path) = (Uid::from_raw(self.uid), path.to_owned());
        let connect = move || {
            set_thread_uid(uid).unwrap();
            socket::connect(&path).unwrap()
        };
        thread::spawn(connect).join().unwrap()
    }

    pub fn environment(&self) -> [(&'static str, String); 4] {
        [
            ("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin".into()),
            ("HOME", self.home.display().to_string()),
            ("LOGNAME", self.name.clone()),
            ("LANG", "C".into()),
        ]
    }
}

impl From<unistd::User> for User {
    fn from(user: unistd::User) -> Self {
        Self { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw(), home: user.dir }
    }
}
