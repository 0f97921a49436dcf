//! Listing what the store holds, and removing the images that the server no longer wants.

use std::{ffi::OsStr, fs, io::ErrorKind, os::unix::ffi::OsStrExt, path::Path};

use anyhow::{Context, Result, bail};
use torsion_proto::wire::checkpoint::{Discard, Elsewhere, Image, Staged};

use super::{SEALED, read_elsewhere, read_note, ready};
use crate::{checkpoint::owner::act_as, shepherd::scratch::remove_tree};

/// The ids of the jobs that have anything here.
pub fn jobs(store: &Path) -> Vec<String> {
    let is_job = |name: &String| name.starts_with(|first: char| first.is_ascii_digit());
    names_in(store).filter(is_job).collect()
}

pub fn discard(store: &Path, order: &Discard) -> Result<()> {
    let Discard { job_id, keep, through, unstages } = order;
    let directory = store.join(job_id);
    if !job_id.starts_with(|c: char| c.is_ascii_digit())
        || job_id.contains('/')
        || !directory.exists()
    {
        return Ok(());
    }
    ready(store)?;
    let rank = |image: &Image| (image.attempt, image.sequence);
    let is_unwanted = |name: &str| match image_of(name) {
        Some(image) => {
            !keep.contains(&image) && through.is_none_or(|last| rank(&image) <= rank(&last))
        }
        None => through.is_none(),
    };
    for path in
        names_in(&directory).filter(|name| is_unwanted(name)).map(|name| directory.join(name))
    {
        if let Some(Staged { paths, owner: Some(owner) }) =
            read_note(&path, "staged").filter(|_| *unstages)
        {
            for path in paths {
                let _ = act_as(&owner, || Ok(remove_tree(OsStr::from_bytes(&path).as_ref())?));
            }
        }
        if let Some(Elsewhere { path, owner: Some(owner) }) = read_elsewhere(&path) {
            // It is in the owner's hands, and may have been moved or protected.
            let _ = act_as(&owner, || {
                // Nodes that the job has left know of its other parts, but are not told.
                let sealed_in = Path::new(&path).parent().context("it has no directory")?;
                let is_own = |name: &String| {
                    let part =
                        name.strip_prefix(&format!("{job_id}.")).filter(|it| it.ends_with(SEALED));
                    part.is_some_and(|part| image_of(part).is_some() && is_unwanted(part))
                };
                names_in(sealed_in)
                    .filter(is_own)
                    .for_each(|name| drop(fs::remove_file(sealed_in.join(name))));
                Ok(())
            });
        }
        match if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) } {
            // Nodes that share the directory all get this order.
            Err(error) if error.kind() != ErrorKind::NotFound => {
                bail!("{}: {error}", path.display())
            }
            _ => {}
        }
    }
    if keep.is_empty() {
        let _ = fs::remove_dir(directory);
    }
    Ok(())
}

fn image_of(name: &str) -> Option<Image> {
    let mut numbers = name.split('.').map(|number| number.parse().ok());
    Some(Image { attempt: numbers.next()??, sequence: numbers.next()?? })
}

fn names_in(directory: &Path) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}
