//! `mom_priv/config`.

use std::path::{Path, PathBuf};

use torsion_proto::{
    attributes::{Kind, Value},
    host::{self, files::setting_lines},
};

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// `$pbsserver`: `HOST[:PORT]`.
    pub servers: Vec<String>,
    /// `$source_login_batch`
    pub login_shell: bool,
    /// `$rcpcmd`
    pub copy_command: Vec<String>,
    /// `$job_output_file_umask`
    pub umask: u32,
    /// `$usecp`
    shared: Vec<SharedDirectory>,
    /// A line for each setting that has no effect.
    pub ignored: Vec<String>,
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
            copy_command: vec!["/usr/bin/scp".into(), "-rpB".into()],
            umask: 0o077,
            shared: Vec::new(),
            ignored: Vec::new(),
        }
    }
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut config = Self::default();
        for (number, line) in setting_lines(text) {
            let mut words = line.split_whitespace();
            let key = words.next().unwrap_or_default().to_ascii_lowercase();
            match config.set(&key, &words.collect::<Vec<_>>()) {
                Ok(true) => {}
                Ok(false) => config.ignored.push(format!("line {number}: {key:?} has no effect")),
                Err(why) => return Err(format!("line {number}: {key} {why}")),
            }
        }
        Ok(config)
    }

    /// Returns whether the key is one that has an effect.
    fn set(&mut self, key: &str, words: &[&str]) -> Result<bool, &'static str> {
        match (key, words) {
            ("$pbsserver", [_, ..]) => self.servers.extend(server_list(&words.join(","))),
            ("$rcpcmd", [_, ..]) => {
                self.copy_command = words.iter().map(|&word| word.into()).collect()
            }
            ("$pbsserver" | "$rcpcmd", []) => return Err("needs a value"),
            ("$source_login_batch", _) => {
                let flag = Kind::Flag.parse(&words.join(" ")).map_err(|_| "takes true or false")?;
                self.login_shell = flag == Value::Flag(true);
            }
            ("$job_output_file_umask", ["userdefault"]) => self.umask = 0o022,
            ("$job_output_file_umask", _) => {
                let umask =
                    u32::from_str_radix(&words.join(" "), 8).ok().filter(|&umask| umask <= 0o777);
                self.umask = umask.ok_or("takes an octal number such as 022, or userdefault")?;
            }
            ("$usecp", [source, here]) if let Some((hosts, there)) = source.split_once(':') => {
                self.shared.push(SharedDirectory {
                    hosts: hosts.into(),
                    there: there.into(),
                    here: here.into(),
                });
            }
            ("$usecp", _) => {
                return Err("takes HOST:DIRECTORY, then the same directory on this node");
            }
            _ => return Ok(false),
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

pub fn server_list(text: &str) -> impl Iterator<Item = String> {
    let names = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty());
    names.map(|name| match name.contains(':') {
        true => name.to_owned(),
        false => format!("{name}:{}", torsion_proto::DEFAULT_PORT),
    })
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
    fn usecp_maps_whole_directories_of_matching_hosts() {
        let config = Config::parse("$usecp *.example.org,login:/home /mnt/home/").unwrap();
        let mapped = |host, path| config.shared_path(host, path);
        assert_eq!(mapped("head.example.org", "/home/ann/out").unwrap(), "/mnt/home/ann/out");
        assert_eq!(mapped("login", "/home/out").unwrap(), "/mnt/home/out");
        assert_eq!(mapped("login", "/homework/out"), None);
        assert_eq!(mapped("elsewhere", "/home/out"), None);
    }
}
