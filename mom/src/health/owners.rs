//! `mom_priv/jobs/*.JB`. LBNL NHC kills the processes of any user that it finds in no such file.

use std::{collections::HashSet, fs};

use nix::unistd::{Uid, User};
use torsion_proto::{
    host::{MomHome, files},
    wire::shepherd::launch,
};

use crate::shepherd::remains;

/// A job's shepherd puts it out, if there is a check when the job starts.
pub fn file(home: &MomHome, job: &str, user: &str) -> launch::File {
    let content = format!(
        "<?xml version=\"1.0\"?>\n<job>\n<jobid>{job}</jobid>\n<euser>{user}</euser>\n</job>\n"
    );
    let path = home.jobs().join(format!("{job}.JB")).to_string_lossy().into_owned();
    launch::File { path, content: content.into() }
}

/// For the jobs that began before there was one.
pub fn make_up(home: &MomHome) -> anyhow::Result<()> {
    // In this order, since a job's record is written before its files.
    let paths = fs::read_dir(home.jobs())?.flatten().map(|entry| entry.path());
    let mut unclaimed: HashSet<_> =
        paths.filter(|it| it.extension() == Some("JB".as_ref())).collect();
    for (job, uid) in remains::running(home) {
        let path = home.jobs().join(format!("{job}.JB"));
        if !unclaimed.remove(&path)
            && let Some(user) = User::from_uid(Uid::from_raw(uid))?
        {
            files::replace(&path, file(home, &job, &user.name).content, 0o644)?;
        }
    }
    unclaimed.into_iter().for_each(|path| drop(fs::remove_file(path)));
    Ok(())
}
