//! Paths as they go into messages.

use std::path::Path;

use torsion_proto::host::MomHome;

pub fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// Where a job's script is kept while it runs.
pub fn script(home: &MomHome, job_id: &str) -> String {
    text(&home.jobs().join(format!("{job_id}.SC")))
}
