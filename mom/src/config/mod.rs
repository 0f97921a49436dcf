//! `mom_priv/config`.

mod values;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use torsion_proto::{
    host::{self, files::setting_lines},
    resources::Size,
};
use values::{
    Parsed, absolute, check_interval, count, flag, given, items, number, paths, seconds,
    shared_directory, umask,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// `$pbsserver`: `HOST[:PORT]`.
    pub servers: Vec<String>,
    /// `$source_login_batch`
    pub login_shell: bool,
    /// `$source_login_interactive`
    pub interactive_login_shell: bool,
    /// `$job_starter`
    pub job_starter: Option<String>,
    /// `$nodefile_suffix`
    pub node_file_suffix: String,
    /// `$tmpdir`
    pub temporary_directory: Option<PathBuf>,
    /// `$prologalarm`
    pub hook_limit: Duration,
    /// `$rcpcmd`
    pub copy_command: Vec<String>,
    /// `$job_output_file_umask`
    pub umask: u32,
    /// `$spool_as_final_name`
    pub spool_as_final_name: bool,
    /// `$nospool_dir_list`
    pub unspooled_directories: Vec<String>,
    /// `$usecp`
    shared: Vec<SharedDirectory>,
    pub limits: Limits,
    pub health: Health,
    pub checkpoints: Checkpoints,
    /// Lines of the form `NAME VALUE`, for the node's status.
    pub static_resources: BTreeMap<String, String>,
    /// A line for each setting that has no effect.
    pub ignored: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Limits {
    /// `$ignmem`
    pub ignores_memory: bool,
    /// `$ignvmem`
    pub ignores_virtual_memory: bool,
    /// `$igncput`
    pub ignores_cpu_time: bool,
    /// `$ignwalltime`
    pub ignores_walltime: bool,
    /// `$cputmult`
    pub cpu_factor: Option<f64>,
    /// `$wallmult`
    pub wall_factor: Option<f64>,
    /// `$job_oom_score_adjust`
    pub oom_score_adjust: i32,
    /// `$reserved_memory`, in bytes.
    pub reserved_memory: Option<u64>,
    /// `$job_max_processes`
    pub processes: Option<u32>,
    /// `$bind_cores`
    pub binds_cores: Option<bool>,
    /// `$cuda_visible_devices false`
    pub omits_cuda_variable: bool,
    /// `$gpu_devices`: each GPU's device file, in order.
    pub gpu_devices: Vec<PathBuf>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Health {
    /// `$node_check_script`
    pub script: Option<PathBuf>,
    /// `$node_check_interval`
    pub interval: CheckInterval,
    /// `$down_on_error`
    pub down_on_error: bool,
    /// `$ideal_load`
    pub ideal_load: Option<f64>,
    /// `$max_load`
    pub max_load: Option<f64>,
    /// `$status_update_time`, which is the unit of the interval.
    pub update_time: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CheckInterval {
    /// In status updates; 0 for no regular check.
    pub updates: u32,
    pub at_job_start: bool,
    pub at_job_end: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Checkpoints {
    /// `$criu`
    pub criu: Option<PathBuf>,
    /// `$checkpoint_script`
    pub script: Option<PathBuf>,
    /// `$restart_script`
    pub restart_script: Option<PathBuf>,
    /// `$checkpoint_run_exe`
    pub run_exe: Option<PathBuf>,

    /// `$remote_checkpoint_dirs`
    pub remote_directories: Vec<PathBuf>,
    /// `$checkpoint_dir`
    pub directory: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq)]
struct SharedDirectory {
    hosts: String,
    there: PathBuf,
    here: PathBuf,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            login_shell: true,
            interactive_login_shell: true,
            job_starter: None,
            node_file_suffix: String::new(),
            temporary_directory: None,
            hook_limit: Duration::from_secs(300),
            copy_command: vec!["/usr/bin/scp".into(), "-rpB".into()],
            umask: 0o077,
            spool_as_final_name: false,
            unspooled_directories: Vec::new(),
            shared: Vec::new(),
            limits: Limits::default(),
            health: Health::default(),
            checkpoints: Checkpoints::default(),
            static_resources: BTreeMap::new(),
            ignored: Vec::new(),
        }
    }
}

impl Default for CheckInterval {
    fn default() -> Self {
        Self { updates: 1, at_job_start: false, at_job_end: false }
    }
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut config = Self::default();
        for (number, line) in setting_lines(text) {
            let (key, value) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            let key = key.to_ascii_lowercase();
            match config.set(&key, value.trim()) {
                Ok(true) => {}
                Ok(false) => config.ignored.push(format!("line {number}: {key:?} has no effect")),
                Err(why) => return Err(format!("line {number}: {key} {why}")),
            }
        }
        Ok(config)
    }

    /// Returns whether the key is one that has an effect.
    fn set(&mut self, key: &str, value: &str) -> Parsed<bool> {
        let Self { limits, health, checkpoints, .. } = self;
        match key {
            "$pbsserver" => self.servers.extend(host::server_list(given(value)?)),
            "$source_login_batch" => self.login_shell = flag(value)?,
            "$source_login_interactive" => self.interactive_login_shell = flag(value)?,
            "$job_starter" | "$jobstarter" => self.job_starter = Some(absolute(value)?),
            "$nodefile_suffix" => self.node_file_suffix = given(value)?.into(),
            "$tmpdir" => self.temporary_directory = Some(absolute(value)?),
            "$prologalarm" => self.hook_limit = seconds(value)?,
            "$rcpcmd" | "$rcp_cmd" => {
                self.copy_command = given(value)?.split_whitespace().map(String::from).collect()
            }
            "$job_output_file_umask" => self.umask = umask(value)?,
            "$spool_as_final_name" => self.spool_as_final_name = flag(value)?,
            "$nospool_dir_list" => {
                self.unspooled_directories.extend(items(given(value)?).map(String::from))
            }
            "$usecp" => self.shared.push(shared_directory(value)?),

            "$ignmem" => limits.ignores_memory = flag(value)?,
            "$ignvmem" => limits.ignores_virtual_memory = flag(value)?,
            "$igncput" => limits.ignores_cpu_time = flag(value)?,
            "$ignwalltime" => limits.ignores_walltime = flag(value)?,
            "$cputmult" => limits.cpu_factor = Some(number(value)?),
            "$wallmult" => limits.wall_factor = Some(number(value)?),
            "$job_oom_score_adjust" => {
                let score = value.parse().ok().filter(|score| (-1000..=1000).contains(score));
                limits.oom_score_adjust = score.ok_or("takes a number from -1000 to 1000")?;
            }
            "$reserved_memory" => {
                let size = value.parse::<Size>().map_err(|_| "takes a size such as 2gb")?;
                limits.reserved_memory = Some(size.bytes());
            }
            "$job_max_processes" => limits.processes = Some(count(value)?),
            "$bind_cores" => limits.binds_cores = Some(flag(value)?),
            "$cuda_visible_devices" => limits.omits_cuda_variable = !flag(value)?,
            "$gpu_devices" => limits.gpu_devices = paths(value)?,

            "$node_check_script" => health.script = Some(absolute(value)?),
            "$node_check_interval" => health.interval = check_interval(value)?,
            "$down_on_error" => health.down_on_error = flag(value)?,
            "$ideal_load" => health.ideal_load = Some(number(value)?).filter(|&load| load > 0.0),
            "$max_load" => health.max_load = Some(number(value)?).filter(|&load| load > 0.0),
            "$status_update_time" => health.update_time = Some(seconds(value)?),

            "$criu" => checkpoints.criu = Some(absolute(value)?),
            "$checkpoint_script" => checkpoints.script = Some(absolute(value)?),
            "$restart_script" => checkpoints.restart_script = Some(absolute(value)?),
            "$checkpoint_run_exe" => checkpoints.run_exe = Some(absolute(value)?),

            "$remote_checkpoint_dirs" => checkpoints.remote_directories = paths(value)?,
            "$checkpoint_dir" => checkpoints.directory = Some(absolute(value)?),

            // A value that starts with `!` is a command for Torque to run.
            _ if key.starts_with('$') || value.is_empty() || value.starts_with('!') => {
                return Ok(false);
            }
            _ => drop(self.static_resources.insert(key.into(), value.into())),
        }
        Ok(true)
    }

    /// Where `$usecp` says that another host's file is on this node.
    pub fn shared_path(&self, host: &str, path: &str) -> Option<String> {
        self.shared.iter().find_map(|shared| {
            let rest = Path::new(path).strip_prefix(&shared.there).ok()?;
            let is_there = shared.hosts.split(',').any(|pattern| host::matches(pattern, host));
            is_there.then(|| shared.here.join(rest).to_string_lossy().into_owned())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_people_type_it_is_understood() {
        let text = "$PBSServer\thead, spare:16001 \r\n\r\n$logevent 255\r\n$source_login_batch FALSE # fast\r\n";
        let config = Config::parse(text).unwrap();
        assert_eq!(config.servers, ["head:15001", "spare:16001"]);
        assert!(!config.login_shell);
        assert_eq!(config.ignored, ["line 3: \"$logevent\" has no effect"]);
        let error = Config::parse("\n$source_login_batch maybe").unwrap_err();
        assert_eq!(error, "line 2: $source_login_batch takes true or false");
    }

    #[test]
    fn every_kind_of_line_is_taken_and_a_bad_value_is_named() {
        let text = "head\nopsys debian\nsize !/bin/df\n$pbsclient login\n$max_load -1\n$ideal_load 2.5\n\
                    $node_check_interval 5,JobEnd\n$down_on_error 1\n$reserved_memory 2gb";
        let config = Config::parse(text).unwrap();
        assert_eq!(config.ignored.len(), 3);
        assert_eq!(config.static_resources["opsys"], "debian");
        assert_eq!((config.health.ideal_load, config.health.max_load), (Some(2.5), None));
        let interval = CheckInterval { updates: 5, at_job_start: false, at_job_end: true };
        assert_eq!((config.health.interval, config.health.down_on_error), (interval, true));
        assert_eq!(config.limits.reserved_memory, Some(2 << 30));
        for line in ["$tmpdir tmp", "$prologalarm 0", "$wallmult nan", "$node_check_interval x"] {
            let error = Config::parse(line).unwrap_err();
            assert!(error.contains(line.split(' ').next().unwrap()), "{error}");
        }
    }

    #[test]
    fn a_checkpoint_interval_is_named_as_having_no_effect() {
        let config = Config::parse("$checkpoint_interval 5").unwrap();
        assert_eq!(config.ignored, ["line 1: \"$checkpoint_interval\" has no effect"]);
    }

    #[test]
    fn usecp_maps_whole_directories_of_matching_hosts() {
        let config = Config::parse("$usecp *.example.org,login:/home /mnt/home/").unwrap();
        let mapped = |host, path| config.shared_path(host, path);
        assert_eq!(mapped("head.example.org", "/home/ann/out").unwrap(), "/mnt/home/ann/out");
        assert_eq!(mapped("login", "/home/out").unwrap(), "/mnt/home/out");
        assert_eq!(mapped("login", "/homework/out"), None);
        assert_eq!(mapped("elsewhere", "/home/out"), None);
    }
}
