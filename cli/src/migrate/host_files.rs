//! The files that each host has for itself: `torque.cfg`, `pbs_environment`, and `mom_priv` with
//! its configuration, prologues and epilogues. What the new home has already is kept.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;
use nix::unistd::geteuid;
use torsion_mom::pure::Config;
use torsion_proto::host::{MomHome, ServerHome, files};

use super::report::{Report, Topic};
use crate::commands::{qsub::pure::Site, shared::console::Stop};

/// Heads the lines that have been brought into a file of settings, so that they come only once.
const MARK: &str = "# From Torque";

pub struct HostFiles {
    old: PathBuf,
    new: PathBuf,
    /// By their paths in a home.
    coming: Vec<(PathBuf, Content)>,
}

enum Content {
    File { bytes: Vec<u8>, mode: u32 },
    Directory { mode: u32 },
    Link(PathBuf),
}

impl HostFiles {
    pub fn read(old: &Path, new: &Path, report: &mut Report) -> Self {
        let mut files = Self { old: old.into(), new: new.into(), coming: Vec::new() };
        for read in
            [Self::read_torque_cfg, Self::read_environment, Self::read_config, Self::read_scripts]
        {
            let outcome = read(&mut files, report);
            report.unless_in_the_way(outcome);
        }
        files
    }

    pub fn sum_up(&self, report: &mut Report) {
        let names = self.coming.iter().map(|(path, _)| path.display()).join(", ");
        report.sum_up(
            "Files",
            if names.is_empty() { "none that this host lacks".into() } else { names },
        );
    }

    pub fn write(&self) -> Result<()> {
        let private = MomHome::new(&self.new).private();
        for (path, content) in &self.coming {
            let path = self.new.join(path);
            let missing = path.ancestors().skip(1).take_while(|it| !it.exists()).collect_vec();
            for directory in missing.into_iter().rev() {
                files::create_directory(
                    directory,
                    if directory == private { 0o751 } else { 0o755 },
                )?;
            }
            match content {
                Content::File { bytes, mode } => files::replace(&path, bytes, *mode)?,
                Content::Directory { mode } => files::create_directory(&path, *mode)?,
                Content::Link(to) => {
                    symlink(to, &path)
                        .with_context(|| format!("cannot make {}", path.display()))?;
                }
            }
        }
        Ok(())
    }

    fn read_torque_cfg(&mut self, report: &mut Report) -> Result<()> {
        let name = ServerHome::new("").torque_cfg();
        let Some(text) = files::read_optional(&self.old.join(&name))? else { return Ok(()) };
        let site = match Site::parse(&text, &self.old.join(&name).to_string_lossy(), || None) {
            Ok((site, _)) => site,
            Err(Stop::Failure { message, .. }) => bail!(message),
            Err(_) => bail!("{} cannot be used", name.display()),
        };
        // A filter in Torque's home has moved away with it.
        let filter = site.filter.as_ref().and_then(|it| it.strip_prefix(ServerHome::DEFAULT).ok());
        if let Some(filter) = filter.filter(|it| self.old.join(it).exists()) {
            self.copy(filter, report)?;
        }
        self.merge(name, &text)
    }

    fn read_environment(&mut self, report: &mut Report) -> Result<()> {
        let name = MomHome::new("").environment();
        let path = self.old.join(&name);
        let Some(text) = files::read_optional(&path)? else { return Ok(()) };
        for (number, line) in files::setting_lines(&text).filter(|(_, line)| !line.contains('=')) {
            let place = format!("{}:{number}", path.display());
            report.say(
                Topic::NoEffect,
                format_args!("{place}: {line} needs a value, as in {line}=..."),
            );
        }
        self.merge(name, &text)
    }

    fn read_config(&mut self, report: &mut Report) -> Result<()> {
        let name = MomHome::new("").config();
        let path = self.old.join(&name);
        let Some(text) = files::read_optional(&path)? else { return Ok(()) };
        let config = Config::parse(&text).map_err(|why| anyhow!("{}, {why}", path.display()))?;
        for line in &config.ignored {
            report.say(Topic::NoEffect, format_args!("{}, {line}", path.display()));
        }
        // It would win over the server that `torsion join` names.
        let names_server = |line: &str| Config::parse(line).is_ok_and(|it| !it.servers.is_empty());
        let lines = text
            .lines()
            .map(|line| format!("{}{line}", if names_server(line) { "# " } else { "" }));
        self.merge(name, &lines.format("\n").to_string())
    }

    /// All else that an admin has put in `mom_priv`, since hooks call their neighbours.
    fn read_scripts(&mut self, report: &mut Report) -> Result<()> {
        let home = MomHome::new("");
        let (mut ahead, mut own) =
            (vec![home.private()], vec![home.config(), home.lock(), home.jobs()]);
        own.extend([home.address(), home.servers(), home.shepherds(), home.tls()]);
        while let Some(directory) = ahead.pop().filter(|it| self.old.join(it).exists()) {
            let path = self.old.join(&directory);
            let entries = fs::read_dir(&path).and_then(|all| all.collect::<Result<Vec<_>, _>>());
            let entries = entries.with_context(|| format!("cannot read {}", path.display()))?;
            for entry in entries.into_iter().sorted_by_key(fs::DirEntry::file_name) {
                let name = directory.join(entry.file_name());
                if !own.contains(&name) && self.copy(&name, report)? && entry.file_type()?.is_dir()
                {
                    ahead.push(name);
                }
            }
        }
        Ok(())
    }

    /// Torque's lines go first, so those that `torsion join` writes still count.
    fn merge(&mut self, name: PathBuf, text: &str) -> Result<()> {
        let present = files::read_optional(&self.new.join(&name))?.unwrap_or_default();
        if !present.lines().any(|line| line == MARK) {
            let text = [MARK].into_iter().chain(text.lines()).chain([""]).join("\n") + &present;
            self.coming.push((name, Content::File { bytes: text.into(), mode: 0o644 }));
        }
        Ok(())
    }

    /// Returns whether the new home will have it.
    fn copy(&mut self, name: &Path, report: &mut Report) -> Result<bool> {
        let (old, new) = (self.old.join(name), self.new.join(name));
        let unreadable = || format!("cannot read {}", old.display());
        let mut leave =
            |why| report.say(Topic::NotHonoured, format_args!("{}: {why}", old.display()));
        let found = old.symlink_metadata().with_context(unreadable)?;
        if new.symlink_metadata().is_ok() {
            if fs::read(&old).ok() != fs::read(&new).ok() && found.is_file() {
                leave("the new home has another, which stays");
            }
        } else if ![0, geteuid().as_raw()].contains(&found.uid()) {
            // A copy would be root's, and would be run as root.
            leave("it is not root's");
            return Ok(false);
        } else if found.is_symlink() {
            let to = fs::read_link(&old).with_context(unreadable)?;
            self.coming.push((name.into(), Content::Link(to)));
        } else if found.is_dir() {
            self.coming.push((name.into(), Content::Directory { mode: found.mode() & 0o1777 }));
        } else if found.is_file() {
            let (bytes, mode) = (fs::read(&old).with_context(unreadable)?, found.mode() & 0o777);
            self.coming.push((name.into(), Content::File { bytes, mode }));
        }
        Ok(true)
    }
}
