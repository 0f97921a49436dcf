//! `torque.cfg`: a site's settings for qsub.

use std::{collections::HashSet, path::PathBuf, time::Duration};

use nix::unistd::{Group, getgid};
use torsion_proto::{
    attributes::{Kind, Value},
    host::{
        self, ServerHome,
        files::{read_optional, setting_lines},
    },
};

use super::{
    flags,
    options::{Given, Options},
};
use crate::commands::shared::console::{Outcome, Stop};

#[derive(Default)]
pub struct Site {
    pub filter: Option<PathBuf>,
    pub xauth: Option<PathBuf>,
    pub pause: Duration,
    /// The name by which nodes reach this host, where that is not its own.
    pub output_host: Option<String>,
    pub sends_uid: bool,
    pub trusts_directories: bool,
}

impl Site {
    /// With the options that every job has unless it says otherwise.
    pub fn read(home: &ServerHome) -> Outcome<(Self, Options)> {
        let path = home.torque_cfg();
        match read_optional(&path).map_err(|error| Stop::local(format!("{error:#}")))? {
            Some(text) => Self::parse(&text, &path.to_string_lossy(), own_group),
            None => Ok(Default::default()),
        }
    }

    pub fn parse(
        text: &str,
        file: &str,
        group: fn() -> Option<String>,
    ) -> Outcome<(Self, Options)> {
        let (mut site, mut defaults) = (Self::default(), Options::default());
        let (mut suffix, mut seen) = (None, HashSet::new());
        for (number, line) in setting_lines(text) {
            let is_gap = |c: char| c.is_whitespace() || c == '=';
            let (key, value) = line.split_once(is_gap).unwrap_or((line, ""));
            let key = key.to_ascii_uppercase();
            let value = value.trim_start_matches(is_gap).trim_matches(['"', '\'']);
            // As in Torque, a key's first line counts.
            if !seen.insert(key.clone()) {
                continue;
            }
            let place = format!("{file}:{number}");
            let wrong = |why: &str| Stop::local(format_args!("{place}: {key}: {why}"));
            let read = |kind: Kind| kind.parse(value).map_err(|refusal| wrong(&refusal.detail));
            let is_on =
                || Ok::<_, Stop>(value.is_empty() || read(Kind::Flag)? == Value::Flag(true));
            let path = || match value {
                "" => Err(wrong("a path is missing")),
                path => Ok(Some(PathBuf::from(path))),
            };
            let mut default = |letter: &str, value: String| {
                for (_, flag) in flags::of_qsub().filter(|(_, flag)| flag.letter == letter) {
                    let given = Given { flag, value: (&value).into(), place: Some(place.clone()) };
                    given.check()?;
                    defaults.0.push(given);
                }
                Ok::<_, Stop>(())
            };
            match key.as_str() {
                "SUBMITFILTER" => site.filter = path()?,
                "XAUTHPATH" => site.xauth = path()?,
                "QSUBSLEEP" => {
                    let seconds = value.parse().map_err(|_| wrong("give whole seconds"))?;
                    site.pause = Duration::from_secs(seconds);
                }
                "QSUBHOST" => site.output_host = Some(read(Kind::Word)?.to_string()),
                "HOST_NAME_SUFFIX" => suffix = Some(read(Kind::Word)?.to_string()),
                "QSUBSENDUID" => site.sends_uid = is_on()?,
                "VALIDATEPATH" => site.trusts_directories = !is_on()?,
                "CLIENTRETRY" => default("b", value.into())?,
                "DEFAULTCKPT" => default("c", value.into())?,
                "RERUNNABLEBYDEFAULT" if !is_on()? => default("r", "n".into())?,
                "FAULT_TOLERANT_BY_DEFAULT" if is_on()? => default("f", String::new())?,
                "QSUBSENDGROUPLIST" if is_on()? => {
                    if let Some(group) = group() {
                        default("W", format!("group_list={group}"))?;
                    }
                }
                // The rest tune connections that qsub does not make, or checks that are always on.
                _ => {}
            }
        }
        if let Some(suffix) = suffix {
            site.output_host = Some(site.output_host.unwrap_or_else(host::name) + &suffix);
        }
        Ok((site, defaults))
    }
}

fn own_group() -> Option<String> {
    Some(Group::from_gid(getgid()).ok()??.name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::qsub::options::tests::spelled;

    #[test]
    fn keys_are_read_however_they_are_typed() {
        let text = "# SUBMITFILTER /a\r\nqsubsleep\t2\r\nSUBMITFILTER = \"/b c\" # ours\r\n\r\n\
                    SUBMITFILTER /d\nHOST_NAME_SUFFIX -ib\nQSUBHOST login\nVALIDATEPATH FALSE\n\
                    TRQ_IFNAME eth1\nRERUNNABLEBYDEFAULT false\nFAULT_TOLERANT_BY_DEFAULT True\n\
                    QSUBSENDUID\nCLIENTRETRY 9";
        let (site, defaults) = Site::parse(text, "torque.cfg", || None).unwrap();
        assert_eq!((site.filter, site.pause.as_secs()), (Some("/b c".into()), 2));
        assert_eq!(site.output_host.unwrap(), "login-ib");
        assert!(site.trusts_directories && site.sends_uid);
        assert_eq!(spelled(&defaults), ["r n", "f ", "b 9"]);
    }

    #[test]
    fn a_bad_value_names_its_line() {
        let message = "t.cfg:2: VALIDATEPATH: \"maybe\" is neither True nor False";
        assert_eq!(
            Site::parse("\nVALIDATEPATH maybe", "t.cfg", || None).err(),
            Some(Stop::local(message))
        );
    }
}
