//! Turns the server's order into everything that a shepherd needs. No I/O happens here.

mod environment;
mod mpi;

use std::path::Path;

use environment::Environment;
pub use environment::PLACE_VARIABLES;
use itertools::Itertools;
use torsion_proto::{
    BIN_VARIABLE,
    host::{self, MomHome, accounts::Account},
    resources,
    wire::{
        node::{
            Start,
            start::{Destination, Host},
        },
        shepherd::{Launch, Team, launch},
    },
};

use crate::config::Config;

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
        let script = text(&self.home.jobs().join(format!("{id}.SC")));
        let node_file = text(&self.home.aux().join(id));
        // A job on one node cannot outlive the loss of one.
        let live_node_file =
            if start.hosts.len() > 1 { format!("{node_file}.live") } else { node_file.clone() };
        let environment = Environment::of_job(
            self,
            &start,
            account,
            &shell,
            [&node_file, &live_node_file],
            &cookie,
        );

        let is_first = start.own_node == 0;
        let file = |path: String, content: String| launch::File { path, content: content.into() };
        let gpus: String = (start.hosts.iter())
            .flat_map(|host| host.gpus.iter().map(|gpu| format!("{}-gpu{gpu}\n", host.name)))
            .collect();
        let gpu_file = (!gpus.is_empty()).then(|| file(format!("{node_file}gpu"), gpus));
        let node_files = [node_file, live_node_file.clone()].into_iter().dedup();
        let node_files = node_files.map(|path| file(path, node_list(&start.hosts)));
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
            true => self.terminal(&shell, (!start.script.is_empty()).then_some(&script)),
            false => Vec::new(),
        };
        Ok(Launch {
            terminal,
            id: start.id,
            gid: group.gid,
            groups: account.groups.iter().map(|group| group.gid).collect(),
            host_files: node_files.chain(gpu_file).collect(),
            shell_input: self.shell_input(&shell, &script, &start.arguments)?.into(),
            // Two copies to one file would overwrite each other.
            streams: streams.dedup_by(|a, b| (&a.host, &a.path) == (&b.host, &b.path)).collect(),
            script: is_first.then_some(launch::File { path: script, content: start.script }),
            shell,
            login: self.config.login_shell,
            arguments: start.arguments,
            environment: environment.into_variables(),
            directory: if start.directory.is_empty() {
                text(&account.home)
            } else {
                start.directory
            },
            umask: start.umask.unwrap_or(self.config.umask),
            copy_command: self.config.copy_command.clone(),
            walltime: start
                .walltime
                .filter(|_| is_first)
                .map(|limit| limit.saturating_add(start.overrun)),
            kill_delay: start.kill_delay,
            live_node_file,
            resources: start.resources,
            earlier: start.earlier,
            freeze_at: None,
            abandon_at: None,
            team: Some(Team {
                job_id: start.job_id,
                hosts: start.hosts,
                own_node: start.own_node,
                on_node_failure: start.on_node_failure,
                uid: account.uid,
                cookie,
            }),
            ..Launch::default()
        })
    }

    fn terminal(&self, shell: &str, script: Option<&str>) -> Vec<String> {
        let login = self.config.interactive_login_shell.then_some("--login");
        let words = ["pbs_terminal"].into_iter().chain(login).chain(["--", shell]).chain(script);
        words.map(String::from).collect()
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
        let words = [script].into_iter().chain(arguments.iter().map(String::as_str));
        let command = shlex::try_join(words).map_err(|error| error.to_string())?;
        let set_path = match self.bin_directory() {
            None => String::new(),
            Some(_) if shell.ends_with("csh") => {
                format!("setenv PATH \"${{{BIN_VARIABLE}}}:$PATH\"; ")
            }
            Some(_) => format!("export PATH=\"${BIN_VARIABLE}:$PATH\"; "),
        };
        Ok(format!("{set_path}{command} </dev/null\n"))
    }

    fn stream(
        &self,
        to: &Destination,
        spool_name: String,
        account: &Account,
        environment: &Environment,
    ) -> launch::Stream {
        // `qsub -k` names no host. The work directory's own name is not the user's to expand.
        let work = environment.text("PBS_O_WORKDIR").filter(|_| !to.host.is_empty());
        let base = work.map_or(account.home.as_path(), Path::new);
        let given = text(Path::new(&to.path).strip_prefix(base).unwrap_or(Path::new(&to.path)));
        let path = text(&base.join(&*shellexpand::env_with_context_no_errors(&given, |name| {
            environment.text(name)
        })));
        let is_here = to.host.is_empty()
            || path == "/dev/null"
            || ["localhost", &self.host, &self.node].iter().any(|own| host::is_same(own, &to.host));
        let (host, path) = match self.config.shared_path(&to.host, &path) {
            _ if is_here => (String::new(), path),
            Some(shared) => (String::new(), shared),
            // Only a real host name is handed to the copy command.
            None if resources::is_label(&to.host) => (to.host.clone(), path),
            None => (String::new(), path),
        };
        launch::Stream { path, host, spool_name }
    }
}

/// A line for each slot.
pub fn node_list<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> String {
    hosts.into_iter().map(|host| format!("{}\n", host.name).repeat(host.slots as usize)).collect()
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
