//! An item of `-W stagein=` or `-W stageout=`.

use crate::resources::is_label;

/// `LOCAL@HOST:REMOTE`. Either path may hold `@` and `:` too.
#[derive(Debug, PartialEq, Eq)]
pub struct StagedFile<'a> {
    pub local: &'a str,
    pub host: &'a str,
    pub remote: &'a str,
}

impl<'a> StagedFile<'a> {
    pub fn parse(item: &'a str) -> Result<Self, String> {
        let found = item.match_indices('@').find_map(|(at, _)| {
            let (local, rest) = (&item[..at], &item[at + 1..]);
            let (host, rest) = rest.split_at(rest.find(['@', ':'])?);
            let remote = rest.strip_prefix(':')?;
            let is_whole = !local.is_empty() && is_label(host) && !remote.is_empty();
            is_whole.then_some(Self { local, host, remote })
        });
        found.ok_or_else(|| format!("{item:?} is not LOCAL_FILE@HOST:REMOTE_FILE"))
    }
}

#[test]
fn the_host_is_the_first_name_between_an_at_sign_and_a_colon() {
    let file = StagedFile { local: "a@2", host: "head", remote: "/b@c:d" };
    assert_eq!(StagedFile::parse("a@2@head:/b@c:d"), Ok(file));
    for bad in ["a", "a@h", "@h:b", "a@:b", "a@h:", "a@-oProxy:b", "a@my host:b"] {
        assert!(StagedFile::parse(bad).is_err(), "{bad}");
    }
}
