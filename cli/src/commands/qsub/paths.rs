//! The directories and output files that a job names.

use std::{
    env,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use super::surroundings::Surroundings;
use crate::commands::shared::{
    console::{Outcome, Stop},
    text::strerror,
};

/// By the name that the shell used, since a link's target may differ from node to node.
pub fn current_directory() -> Outcome<PathBuf> {
    let physical = env::current_dir().map_err(|error| {
        Stop::local(format_args!("cannot find the current directory - {}", strerror(&error)))
    })?;
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let logical = env::var_os("PWD").map(PathBuf::from).filter(|logical| {
        *logical != physical
            && logical.is_absolute()
            && !logical.components().any(|part| part == Component::ParentDir)
            && identity(logical).is_some_and(|found| Some(found) == identity(Path::new(".")))
    });
    Ok(logical.unwrap_or(physical))
}

pub fn absolute(base: &Path, path: impl AsRef<Path>) -> PathBuf {
    base.join(path).components().collect()
}

/// `[HOST:]/PATH`, with a final slash if the server is to add the file's name.
pub fn stream(
    typed: &str,
    work_directory: &Path,
    around: &Surroundings,
) -> Result<String, &'static str> {
    if typed.is_empty() {
        return Err("a path is missing");
    }
    let (host, path) = match typed.find([':', '/', '$']) {
        Some(colon @ 1..) if typed[colon..].starts_with(':') => {
            (Some(&typed[..colon]), &typed[colon + 1..])
        }
        _ => (around.site.output_host.as_deref(), typed),
    };
    let host = host.map(|host| format!("{host}:")).unwrap_or_default();
    if path.starts_with('$') {
        return Ok(host + path);
    }
    let full = absolute(work_directory, path);
    let text = full.to_str().ok_or("the working directory's name is not UTF-8 text")?;
    let needs_slash = !text.ends_with('/') && (path.ends_with('/') || (around.is_directory)(&full));
    Ok(format!("{host}{text}{}", if needs_slash { "/" } else { "" }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_become_absolute() {
        for (typed, sent) in [
            ("./out", "/w/out"),
            ("run", "/w/run/"),
            ("new/", "/w/new/"),
            ("h:/dev/null", "h:/dev/null"),
            ("h:out.$PBS_JOBID", "h:/w/out.$PBS_JOBID"),
            ("$HOME/a:b", "$HOME/a:b"),
            ("a/12:30", "/w/a/12:30"),
        ] {
            assert_eq!(stream(typed, Path::new("/w"), &Surroundings::example()).unwrap(), sent);
        }
    }
}
