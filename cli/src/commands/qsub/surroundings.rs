//! What a submission depends on besides its options. What costs time is asked for only if needed.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use jiff::Zoned;

use super::{paths, site::Site};
use crate::commands::shared::console::Outcome;

pub struct Surroundings {
    pub directory: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
    pub site: Site,
    pub is_directory: fn(&Path) -> bool,
    pub is_user: fn(&str) -> bool,
    pub now: fn() -> Zoned,
}

impl Surroundings {
    pub fn here(site: Site) -> Outcome<Self> {
        Ok(Self {
            directory: paths::current_directory()?,
            environment: env::vars_os().collect(),
            site,
            is_directory: Path::is_dir,
            // If the look-up fails, the server is the judge.
            is_user: |name| !matches!(nix::unistd::User::from_name(name), Ok(None)),
            now: Zoned::now,
        })
    }

    #[cfg(test)]
    pub fn example() -> Self {
        let environment = [("HOME", "/h"), ("A", "1"), ("F%%", "() {\n :\n}"), ("PBS_O_HOST", "x")];
        Self {
            directory: "/w".into(),
            environment: environment.map(|(name, value)| (name.into(), value.into())).into(),
            site: Site::default(),
            is_directory: |path| path.ends_with("run"),
            is_user: |name| name == "ann",
            now: || jiff::Timestamp::UNIX_EPOCH.to_zoned(jiff::tz::TimeZone::UTC),
        }
    }
}
