//! Prologues and epilogues: which there are, and what each is told.

use std::{
    fs, io,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use itertools::Itertools;
use torsion_proto::{
    host::MomHome,
    resources::{Size, Span},
    wire::{
        node::Usage,
        shepherd::{Hooks, Launch},
    },
};

use super::{first_node_name, variable};
use crate::paths;

/// The exit status with which a prologue refuses the job for good.
pub const REFUSAL: i32 = 1;
/// That of a hook that could not be run.
const UNRUNNABLE: i32 = 126;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Start,
    Cancel,
    End,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The site's, run as root.
    Root,
    /// The site's, run as the job's owner.
    User,
    /// From `qsub -l`.
    Own,
}

#[derive(Debug, Clone)]
pub struct Hook {
    pub path: PathBuf,
    pub kind: Kind,
    pub occasion: Occasion,
}

/// Those that exist, in the order that they run.
pub fn find(occasion: Occasion, launch: &Launch, home: &MomHome) -> Vec<Hook> {
    use Kind::{Own, Root, User};
    let Some(facts) = &launch.hooks else { return Vec::new() };
    let names: &[(Kind, &str)] = match (occasion, launch.team().is_first()) {
        (Occasion::Start, true) => &[
            (Root, "presetup.prologue"),
            (Root, "prologue"),
            (User, "prologue.user"),
            (Own, &facts.own_prologue),
        ],
        (Occasion::Start, false) => {
            &[(Root, "prologue.parallel"), (User, "prologue.user.parallel")]
        }
        (Occasion::Cancel, true) => &[(User, "epilogue.precancel")],
        (Occasion::Cancel, false) => &[],
        (Occasion::End, true) => {
            &[(Own, &facts.own_epilogue), (User, "epilogue.user"), (Root, "epilogue")]
        }
        (Occasion::End, false) => &[(User, "epilogue.user.parallel"), (Root, "epilogue.parallel")],
    };
    // The owner names the type, and must not pick one of the other hooks with it.
    let job_type = Some(facts.job_type.as_str()).filter(|name| {
        name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
            && !["", "user", "parallel", "precancel"].contains(name)
    });
    let hook = |&(kind, name): &(Kind, &str)| {
        let path = match kind {
            Own if name.is_empty() => return None,
            Own => Path::new(variable(launch, "PBS_O_WORKDIR").unwrap_or(&launch.home)).join(name),
            Root | User => {
                let typed = job_type.map(|job_type| format!("{name}.{job_type}"));
                let mut paths =
                    typed.as_deref().into_iter().chain([name]).map(|it| home.private().join(it));
                paths.find(|path| fs::symlink_metadata(path).is_ok())?
            }
        };
        Some(Hook { path, kind, occasion })
    };
    names.iter().filter_map(hook).collect()
}

pub fn limit(launch: &Launch) -> Duration {
    Duration::from_secs(launch.hooks.as_ref().map_or(0, |hooks| hooks.limit.into()))
}

impl Hook {
    pub fn name(&self) -> String {
        match self.kind {
            Kind::Own => self.path.display().to_string(),
            _ => self.path.file_name().unwrap_or_default().display().to_string(),
        }
    }

    /// In a child with the right user. Returns only if it cannot, with an exit status and why.
    pub fn exec(
        &self,
        launch: &Launch,
        home: &MomHome,
        usage: Usage,
        status: i32,
    ) -> (i32, io::Error) {
        let (facts, team) = (launch.hooks.clone().unwrap_or_default(), launch.team());
        if let Err(error) = self.check_own(team.uid) {
            return (UNRUNNABLE, error);
        }
        let mut command = Command::new(&self.path);
        command.args(self.arguments(launch, &facts, home, usage, status));
        command.env_clear().env("PATH", "/bin:/usr/bin");
        for variable in &facts.variables {
            command.env(
                &*String::from_utf8_lossy(&variable.name),
                &*String::from_utf8_lossy(&variable.value),
            );
        }
        let of_job = [
            "PBS_GPUFILE",
            "PBS_NODEFILE",
            "PBS_NODENUM",
            "PBS_NP",
            "PBS_NUM_NODES",
            "PBS_NUM_PPN",
            "PBS_O_WORKDIR",
        ];
        command.envs(of_job.into_iter().filter_map(|name| Some((name, variable(launch, name)?))));
        command.env("PBS_MSHOST", first_node_name(launch)).env("PBS_RESOURCE_NODES", &facts.nodes);
        command.env("PBS_TMPDIR", &launch.temporary_directory);
        match self.kind {
            // Root's own temporary files must not go where the owner can swap them.
            Kind::Root => command.current_dir(home.private()),
            _ => {
                let directory = Some(launch.home.as_str()).filter(|it| Path::new(it).is_dir());
                command
                    .env("TMPDIR", &launch.temporary_directory)
                    .current_dir(directory.unwrap_or("/"))
            }
        };
        (UNRUNNABLE, command.exec())
    }

    fn check_own(&self, uid: u32) -> io::Result<()> {
        if self.kind != Kind::Own {
            return Ok(());
        }
        let found = fs::metadata(&self.path)?;
        match [0, uid].contains(&found.uid()) && found.mode() & 0o022 == 0 {
            true => Ok(()),
            false => {
                Err(io::Error::other("it must be the job owner's, and no one else's to write"))
            }
        }
    }

    fn arguments(
        &self,
        launch: &Launch,
        facts: &Hooks,
        home: &MomHome,
        usage: Usage,
        status: i32,
    ) -> Vec<String> {
        let id = &launch.team().job_id;
        let script = paths::script(home, id);
        let (session, status) = (usage.session.to_string(), status.to_string());
        let used = format!(
            "cput={},vmem={},walltime={},mem={},energy_used=0",
            Span(usage.cpu_millis / 1000),
            Size::in_kilobytes(usage.virtual_bytes),
            Span(usage.wall_millis / 1000),
            Size::in_kilobytes(usage.memory_bytes),
        );
        // Sites' scripts look for `neednodes`, which Torque gives in the place of `nodect`.
        let is_shown =
            |item: &&str| !item.starts_with("nodect=") && !item.starts_with("neednodes=");
        let needed = (!facts.nodes.is_empty()).then(|| format!("neednodes={}", facts.nodes));
        let asked = launch.resources.split(',').filter(is_shown).chain(needed.as_deref()).join(",");
        let (asked, queue, account) = (&asked, &facts.queue, &facts.account);
        let rest: &[&String] = match self.occasion {
            Occasion::Start => &[asked, queue, account, &script],
            _ => &[&session, asked, &used, queue, account, &status, &script],
        };
        [id, &facts.user, &facts.group, &facts.job_name]
            .iter()
            .chain(rest)
            .map(|&it| it.clone())
            .collect()
    }
}
