//! The checkout that is under test: its binary, its files, and the outside data beside it.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use crate::lacks;

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The binary, built now from this checkout with the profile of the running test or benchmark.
/// `TORSION_UNDER_TEST` names another, to compare releases. The C library lies beside it.
pub fn torsion() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(named) = env::var_os("TORSION_UNDER_TEST") {
            return named.into();
        }
        let profile = env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["build", "--quiet", "--package", "torsion", "--package", "torsion-libtorque"])
            .current_dir(env!("CARGO_MANIFEST_DIR"));
        forget_own_package(&mut cargo);
        let name = profile.file_name().filter(|&name| name != "debug").unwrap_or("dev".as_ref());
        let status = cargo.arg("--profile").arg(name).status().unwrap();
        assert!(status.success(), "cannot build torsion");
        profile.join("torsion")
    });
    &BINARY
}

/// For a command that runs cargo. Build scripts watch some of what cargo sets for a test, and would
/// all be run again.
pub fn forget_own_package(command: &mut Command) {
    for (name, _) in env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
}

/// A path in the folder of outside data, which need not be there.
pub fn shared(path: &str) -> PathBuf {
    checkout().join("../shared").join(path)
}

/// The name and text of each real site's file of one kind, by name; none if the test is skipped.
pub fn corpus(kind: &str) -> Vec<(String, String)> {
    let directory = shared("corpus").join(kind);
    if lacks("the corpus in ../shared", directory.exists()) {
        return Vec::new();
    }
    let mut paths: Vec<_> =
        directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    paths.sort();
    let read = |path: PathBuf| (path.display().to_string(), fs::read_to_string(path).unwrap());
    paths.into_iter().map(read).collect()
}
