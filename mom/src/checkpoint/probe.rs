//! Whether this node can take checkpoints, and how.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::unistd::geteuid;
use torsion_proto::{
    host::MomHome,
    wire::checkpoint::{Ability, Method, Setup},
};

use super::{programs, store};
use crate::{config::Checkpoints, paths::text, shepherd::cgroup::Layout, trusted};

pub fn store_of(config: &Checkpoints, home: &MomHome) -> PathBuf {
    config.directory.clone().unwrap_or_else(|| home.root().join("checkpoint"))
}

/// Without a plan. It looks at nothing but the programs' files, so it is quick.
pub fn setup(config: &Checkpoints, home: &MomHome) -> Setup {
    let shared_directories = config.remote_directories.iter().map(|path| text(path)).collect();
    match programs_for(config) {
        Ok(setup) => Setup { store: text(&store_of(config, home)), shared_directories, ..setup },
        Err(error) => Setup { obstacle: format!("{error:#}"), ..Setup::default() },
    }
}

/// Runs `criu check` and touches the store, so it may take long.
pub fn ability(setup: &Setup) -> Ability {
    try_out(setup)
        .unwrap_or_else(|why| Ability { obstacle: format!("{why:#}"), ..Ability::default() })
}

fn programs_for(config: &Checkpoints) -> Result<Setup> {
    ensure!(geteuid().is_root(), "its MOM does not run as root");
    let checked =
        |path: &Path| trusted::check(path).map(|()| text(path)).map_err(|why| anyhow!(why));
    Ok(match (&config.script, &config.restart_script) {
        (Some(script), Some(restart_script)) => Setup {
            method: Method::Script.into(),
            program: checked(script)?,
            restart_script: checked(restart_script)?,
            run_exe: config.run_exe.as_deref().map(text).unwrap_or_default(),
            ..Setup::default()
        },
        (None, None) => {
            let criu = config.criu.clone().map_or_else(|| programs::find("criu"), Ok)?;
            Setup { program: checked(&criu)?, ..Setup::default() }
        }
        _ => bail!("$checkpoint_script and $restart_script must both be set, or neither"),
    })
}

fn try_out(setup: &Setup) -> Result<Ability> {
    ensure!(setup.obstacle.is_empty(), "{}", setup.obstacle);
    Layout::find().unified().context("jobs have no cgroup of version 2 to freeze")?;
    programs::find("tar")?;
    if setup.method() == Method::Criu {
        programs::find("nft")?;
        programs::find("ss")?;
        let mut check = Command::new(&setup.program);
        programs::run(check.args(["check", "--no-default-config"]).stdout(Stdio::null()))?;
    }
    let shared_as = store::ready(Path::new(&setup.store))?;
    let shared_directories = setup.shared_directories.clone();
    Ok(Ability { method: Some(setup.method), shared_as, shared_directories, ..Ability::default() })
}
