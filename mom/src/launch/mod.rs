//! Turns the server's order into everything that a shepherd needs. No I/O happens here.

mod environment;

use std::path::Path;

use environment::Environment;
use torsion_proto::{
    BIN_VARIABLE,
    host::{self, MomHome, accounts::Account},
    resources,
    wire::{
        node::{Start, start::Destination},
        shepherd::{Launch, launch},
    },
};

use crate::config::Config;

/// This node, as its jobs find it.
#[derive(Debug, Clone)]
pub struct Site {
    pub home: MomHome,
    pub node: String,
    pub host: String,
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
        let environment = Environment::of_job(self, &start, account, &shell, &node_file, &cookie);

        let file = |path: String, content: String| launch::File { path, content: content.into() };
        let slots =
            start.hosts.iter().map(|host| format!("{}\n", host.name).repeat(host.slots as usize));
        let gpus: String = (start.hosts.iter())
            .flat_map(|host| host.gpus.iter().map(|gpu| format!("{}-gpu{gpu}\n", host.name)))
            .collect();
        let gpu_file = (!gpus.is_empty()).then(|| file(format!("{node_file}gpu"), gpus));
        let streams =
            [(&start.output, "OU"), (&start.error, "ER")].into_iter().filter_map(|(to, suffix)| {
                Some(self.stream(to.as_ref()?, format!("{id}.{suffix}"), account, &environment))
            });
        Ok(Launch {
            id: start.id,
            uid: account.uid,
            gid: group.gid,
            groups: account.groups.iter().map(|group| group.gid).collect(),
            host_files: [file(node_file, slots.collect())].into_iter().chain(gpu_file).collect(),
            shell_input: self.shell_input(&shell, &script, &start.arguments)?.into(),
            streams: streams.collect(),
            script: Some(launch::File { path: script, content: start.script }),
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
            walltime: start.walltime,
            kill_delay: start.kill_delay,
            cookie,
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
        let expanded =
            shellexpand::env_with_context_no_errors(&to.path, |name| environment.text(name));
        // `qsub -k` names no host. Any other path is relative only if it began with a variable.
        let base = environment.text("PBS_O_WORKDIR").filter(|_| !to.host.is_empty());
        let path = text(&base.map_or(account.home.as_path(), Path::new).join(&*expanded));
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

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
