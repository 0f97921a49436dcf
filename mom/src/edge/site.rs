//! The files that describe this node. The configuration is read again when it changes.

use std::{fs, os::unix::fs::MetadataExt, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use torsion_proto::{
    host::{self, MomHome, files},
    tls,
};

use super::Mode;
use crate::{config::Config, launch::Site};

pub struct SiteFiles {
    site: Arc<Site>,
    stamp: Stamp,
}

type Stamp = Option<(u64, i64, i64)>;

impl SiteFiles {
    pub fn read(home: &MomHome, port: u16, mode: Mode) -> Result<Self> {
        let stamp = stamp(home);
        let environment = files::read_optional(&home.environment())?.unwrap_or_default();
        // A value may hold a `#`, so only whole lines are comments here.
        let lines = environment.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let variables =
            lines.filter_map(|line| line.split_once('=')).map(|(n, v)| (n.into(), v.into()));
        let site = Site {
            home: home.clone(),
            node: tls::node_name(&home.tls())?,
            host: host::name(),
            port,
            // A mistake in it must not keep jobs from being ended.
            config: match mode {
                Mode::Serve => read_config(home)?,
                Mode::Drain => read_config(home).unwrap_or_default(),
            },
            variables: variables.collect(),
        };
        Ok(Self { site: Arc::new(site), stamp })
    }

    pub fn current(&mut self) -> Arc<Site> {
        if self.stamp != stamp(&self.site.home)
            && let Err(error) = self.read_again()
        {
            tracing::error!("keeping the old configuration: {error:#}");
        }
        self.site.clone()
    }

    /// Without a look at the file.
    pub fn last_read(&self) -> Arc<Site> {
        self.site.clone()
    }

    pub fn read_again(&mut self) -> Result<()> {
        self.stamp = stamp(&self.site.home);
        Arc::make_mut(&mut self.site).config = read_config(&self.site.home)?;
        Ok(())
    }

    pub fn servers(&self) -> Result<Vec<String>> {
        let Site { home, config, .. } = &*self.site;
        if !config.servers.is_empty() {
            return Ok(config.servers.clone());
        }
        let servers: Vec<_> =
            host::server_list(&files::read_optional(&home.server_name())?.unwrap_or_default())
                .collect();
        ensure!(
            !servers.is_empty(),
            "name the server with $pbsserver in {}",
            home.config().display()
        );
        Ok(servers)
    }
}

fn stamp(home: &MomHome) -> Stamp {
    fs::metadata(home.config()).ok().map(|file| (file.len(), file.ctime(), file.ctime_nsec()))
}

pub fn read_config(home: &MomHome) -> Result<Config> {
    let path = home.config();
    let config = Config::parse(&files::read_optional(&path)?.unwrap_or_default());
    let config = config.map_err(|why| anyhow!("{}, {why}", path.display()))?;
    config.ignored.iter().for_each(|note| tracing::warn!("{}, {note}", path.display()));
    Ok(config)
}
