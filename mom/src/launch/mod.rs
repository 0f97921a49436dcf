//! Turns the server's order into everything that a shepherd needs.

mod bounds;
mod environment;
mod files;
mod mpi;

use environment::Environment;
pub use environment::{PLACE_VARIABLES, expand_path};
use itertools::Itertools;
use prost::Message;
use torsion_proto::{
    BIN_VARIABLE,
    host::{self, MomHome, accounts::Account},
    limits,
    wire::{
        batch::Variable,
        checkpoint::Setup,
        node::{Start, start::Host},
        shepherd::{Hooks, Launch, Team, launch},
    },
};

use crate::{
    checkpoint::{self, probe},
    config::Config,
    health::owners,
    paths::{self, text},
};

/// Leaves room in a shepherd's message for what is added later.
const LAUNCH_BYTES: usize = limits::MESSAGE_BYTES - 1024;

/// This node, as its jobs find it.
#[derive(Debug, Clone)]
pub struct Site {
    pub home: MomHome,
    pub node: String,
    pub host: String,
    /// Where its MOM listens for others.
    pub port: u16,
    pub config: Config,
    /// From `pbs_environment`.
    pub variables: Vec<(String, String)>,
}

impl Site {
    pub fn launch(
        &self,
        start: Start,
        account: &Account,
        cookie: String,
    ) -> Result<Launch, String> {
        let group = account.groups.iter().find(|group| group.name == start.group);
        let group =
            group.ok_or_else(|| format!("user {} is not in group {}", start.user, start.group))?;
        let id = &start.job_id;
        if id.contains('/') {
            return Err(format!("{id:?} is not a job id"));
        }
        let login_shell = Some(text(&account.shell)).filter(|shell| !shell.is_empty());
        let shell = host::choose_for(&start.shells, &self.node).map(String::from).or(login_shell);
        let shell = shell.unwrap_or_else(|| "/bin/sh".into());
        let script = paths::script(&self.home, id);
        let node_file = text(&self.home.aux().join(id));
        // A job on one node cannot outlive the loss of one.
        let live_node_file =
            if start.hosts.len() > 1 { format!("{node_file}.live") } else { node_file.clone() };
        let is_restored = start.checkpoints.as_ref().is_some_and(|plan| plan.origin.is_some());
        let checkpoints = start.checkpoints.clone().map(|plan| Setup {
            plan: Some(plan),
            ..probe::setup(&self.config.checkpoints, &self.home)
        });
        let environment = Environment::of_job(
            self,
            &start,
            account,
            &shell,
            [&node_file, &live_node_file],
            &cookie,
            checkpoint::is_enclosed(checkpoints.as_ref()),
        );

        let is_first = start.own_node == 0;
        let file = |path: String, content: String| launch::File { path, content: content.into() };
        let gpus: String = (start.hosts.iter())
            .flat_map(|host| host.gpus.iter().map(|gpu| format!("{}-gpu{gpu}\n", host.name)))
            .collect();
        let gpu_file = (!gpus.is_empty()).then(|| file(format!("{node_file}gpu"), gpus));
        let is_checked = self.config.health.script.is_some();
        let owner_file = is_checked.then(|| owners::file(&self.home, id, &start.user));
        let suffix = &self.config.node_file_suffix;
        let node_files = [node_file, live_node_file.clone()].into_iter().dedup();
        let node_files = node_files.map(|path| file(path, node_list(&start.hosts, suffix)));
        let streams =
            [(&start.output, "OU"), (&start.error, "ER")].into_iter().filter_map(|(to, suffix)| {
                Some(self.stream(
                    to.as_ref().filter(|_| is_first && !start.is_interactive)?,
                    format!("{id}.{suffix}"),
                    account,
                    &environment,
                ))
            });
        let terminal = match start.is_interactive && is_first {
            true => self.terminal(&shell),
            false => Vec::new(),
        };
        let transfers = |items: &[String]| -> Result<Vec<_>, String> {
            let own = items.iter().filter(|_| is_first);
            own.map(|item| self.transfer(item, account, &environment)).collect()
        };
        // The script's own file is out of reach under another root.
        let shell_input = match start.root_directory.is_empty() {
            true => self.shell_input(&shell, &script, &start.arguments)?.into(),
            false => start.script.clone(),
        };
        let directory = match (start.directory.as_str(), start.root_directory.as_str()) {
            ("", "") => text(&account.home),
            ("", _) => "/".into(),
            (given, _) => given.into(),
        };
        let launch = Launch {
            terminal,
            checkpoints,
            bounds: Some(bounds::of(self, &start)),
            hooks: Some(self.hooks(&start)),
            temporary_directory: self.temporary_directory(id),
            stage_in: transfers(&start.stage_in)?,
            stage_out: transfers(&start.stage_out)?,
            home: text(&account.home),
            node_file_suffix: suffix.clone(),
            id: start.id,
            gid: group.gid,
            groups: account.groups.iter().map(|group| group.gid).collect(),
            host_files: node_files.chain(gpu_file).chain(owner_file).collect(),
            shell_input,
            // Two copies to one file would overwrite each other.
            streams: streams.dedup_by(|a, b| (&a.host, &a.path) == (&b.host, &b.path)).collect(),
            script: is_first.then_some(launch::File { path: script, content: start.script }),
            shell,
            login: self.config.login_shell,
            has_starter: self.config.job_starter.is_some(),
            root_directory: start.root_directory,
            arguments: start.arguments,
            environment: environment.into_variables(),
            directory,
            umask: start.umask.unwrap_or(self.config.umask),
            copy_command: self.config.copy_command.clone(),
            walltime: start
                .walltime
                .filter(|_| is_first)
                .map(|limit| limit.saturating_add(start.overrun)),
            kill_delay: start.kill_delay,
            live_node_file,
            resources: start.resources,
            // An image has all of the output up to it, so nothing is added to an earlier copy.
            earlier: if is_restored { String::new() } else { start.earlier },
            freeze_at: None,
            abandon_at: None,
            team: Some(Team {
                job_id: start.job_id,
                hosts: start.hosts,
                own_node: start.own_node,
                on_node_failure: start.on_node_failure,
                uid: account.uid,
                cookie,
                is_saved_on_shutdown: start.checkpoints.is_some_and(|plan| plan.on_shutdown),
            }),
        };
        match launch.encoded_len() <= LAUNCH_BYTES {
            true => Ok(launch),
            false => Err(format!("its script, variables and paths are over {LAUNCH_BYTES} bytes")),
        }
    }

    fn terminal(&self, shell: &str) -> Vec<String> {
        let login = self.config.interactive_login_shell.then(|| "--login".into());
        let prelude = Some(self.prelude(shell)).filter(|text| !text.is_empty());
        let options = login.into_iter().chain(prelude.map(|text| format!("--prelude={text}")));
        ["pbs_terminal".into()]
            .into_iter()
            .chain(options)
            .chain(["--".into(), shell.into()])
            .collect()
    }

    fn hooks(&self, start: &Start) -> Hooks {
        let resource = |wanted| {
            let found = bounds::resources(start).find(|&(name, _)| name == wanted);
            found.map(|(_, value)| value.into()).unwrap_or_default()
        };
        let variables = self.variables.iter();
        Hooks {
            user: start.user.clone(),
            group: start.group.clone(),
            job_name: start.job_name.clone(),
            queue: start.queue.clone(),
            account: start.account.clone(),
            job_type: start.job_type.clone(),
            own_prologue: resource("prologue"),
            own_epilogue: resource("epilogue"),
            limit: self.config.hook_limit.as_secs() as u32,
            nodes: resource("nodes"),
            variables: variables
                .map(|(name, value)| Variable::new(name.clone(), value.clone()))
                .collect(),
        }
    }

    /// The same on each node, since MPICH hands the first node's to all of its ranks.
    fn temporary_directory(&self, id: &str) -> String {
        text(&match &self.config.temporary_directory {
            Some(directory) => directory.join(id),
            // Brackets in a path trip scripts up.
            None => format!("/tmp/pbs.{}", id.replace('[', "-").replace(']', "")).into(),
        })
    }

    fn bin_directory(&self) -> Option<&str> {
        self.variables
            .iter()
            .find(|(name, _)| name == BIN_VARIABLE)
            .map(|(_, value)| value.as_str())
    }

    /// As in Torque, the shell reads the script's name, so the script's own `#!` line counts.
    fn shell_input(
        &self,
        shell: &str,
        script: &str,
        arguments: &[String],
    ) -> Result<String, String> {
        let starter = self.config.job_starter.as_deref();
        let words = starter.into_iter().chain([script]).chain(arguments.iter().map(String::as_str));
        let command = shlex::try_join(words).map_err(|error| error.to_string())?;
        Ok(format!("{}{command} </dev/null\n", self.prelude(shell)))
    }

    /// What a shell must be told after its login profile.
    fn prelude(&self, shell: &str) -> String {
        match self.bin_directory() {
            None => String::new(),
            Some(_) if shell.ends_with("csh") => {
                format!("setenv PATH \"${{{BIN_VARIABLE}}}:$PATH\"; ")
            }
            Some(_) => format!("export PATH=\"${BIN_VARIABLE}:$PATH\"; "),
        }
    }
}

/// A line for each slot.
pub fn node_list<'a>(hosts: impl IntoIterator<Item = &'a Host>, suffix: &str) -> String {
    let lines = |host: &Host| format!("{}{suffix}\n", host.name).repeat(host.slots as usize);
    hosts.into_iter().map(lines).collect()
}
