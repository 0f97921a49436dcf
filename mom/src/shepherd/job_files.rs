//! A job's script, node file and the like. Each is a spare file of the shepherd's that is renamed
//! into place and back: on ext4, making and deleting them took a seventh of a short job's time.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::PathBuf,
};

use torsion_proto::{
    host::MomHome,
    wire::shepherd::{Launch, launch},
};

use super::{ShepherdId, output::give_to_owner};

const PRIVATE: u32 = 0o700;
const PUBLIC: u32 = 0o644;

pub struct JobFiles {
    /// The script's first.
    spares: [PathBuf; 5],
}

impl JobFiles {
    pub fn new(home: &MomHome, id: ShepherdId) -> Self {
        Self {
            spares: ["script", "1", "2", "3", "4"]
                .map(|kind| home.shepherds().join(format!("{id}.{kind}"))),
        }
    }

    pub fn of(launch: &Launch) -> impl Iterator<Item = &launch::File> {
        launch.script.iter().chain(&launch.host_files)
    }

    fn with_spares<'a>(
        &'a self,
        launch: &'a Launch,
    ) -> impl Iterator<Item = (&'a launch::File, &'a PathBuf)> {
        Self::of(launch).zip(&self.spares[usize::from(launch.script.is_none())..])
    }

    pub fn put_out(&self, launch: &Launch) -> io::Result<()> {
        for (file, spare) in self.with_spares(launch) {
            let (is_script, mode) =
                if *spare == self.spares[0] { (true, PRIVATE) } else { (false, PUBLIC) };
            // The last script's owner may still hold it open, or have a link to it.
            let is_reusable = |old: fs::Metadata| {
                old.uid() == launch.team().uid && old.nlink() == 1 && old.mode() & 0o7777 == mode
            };
            let is_new_script = is_script && !fs::symlink_metadata(spare).is_ok_and(is_reusable);
            if is_new_script {
                let _ = fs::remove_file(spare);
            }
            // Not emptied first: ext4 would take that as a reason to write it to disk.
            let opened =
                File::options().write(true).create(true).truncate(false).mode(mode).open(spare)?;
            opened.write_all_at(&file.content, 0)?;
            // ext4 would go through the motions even if there is nothing to cut off.
            if opened.metadata()?.len() > file.content.len() as u64 {
                opened.set_len(file.content.len() as u64)?;
            }
            if is_new_script {
                give_to_owner(&opened, launch)?;
            }
            fs::rename(spare, &file.path)?;
        }
        Ok(())
    }

    pub fn take_back(&self, launch: &Launch) {
        for (file, spare) in self.with_spares(launch) {
            if fs::rename(&file.path, spare).is_err() {
                let _ = fs::remove_file(&file.path);
            }
        }
    }

    pub fn discard(&self) {
        for spare in &self.spares {
            let _ = fs::remove_file(spare);
        }
    }
}
