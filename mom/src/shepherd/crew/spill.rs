//! Tasks' output that cannot reach the job's files. It is kept on this node rather than lost.

use std::{
    fs::File,
    io::{self, Write},
};

use torsion_proto::{host::MomHome, wire::shepherd::Launch};

use crate::shepherd::{output, own_node_name};

#[derive(Default)]
pub struct Spill {
    /// Why the first of it came here.
    cause: Option<String>,
    file: Option<File>,
    error: Option<io::Error>,
}

impl Spill {
    pub fn add(&mut self, bytes: &[u8], cause: &str, launch: &Launch, home: &MomHome) {
        self.cause.get_or_insert_with(|| cause.into());
        let write = |file: &mut File| output::as_owner(launch, || file.write_all(bytes));
        let kept = match &mut self.file {
            Some(file) => write(file),
            None => output::create_spooled(&name(launch), launch, home)
                .and_then(|file| write(self.file.insert(file))),
        };
        self.error = self.error.take().or(kept.err());
    }

    /// Returns what to tell the owner, if there is any.
    pub fn set_aside(&mut self, launch: &Launch, home: &MomHome) -> Option<String> {
        let cause = self.cause.take()?;
        let extent =
            self.error.take().map_or("it".into(), |error| format!("what could be saved ({error})"));
        let (node, path) = (own_node_name(launch), output::set_aside(home, &name(launch)));
        Some(format!(
            "Unable to deliver some output of tasks ({cause}); {extent} is kept on {node} in {}",
            path.display()
        ))
    }
}

pub fn name(launch: &Launch) -> String {
    format!("{}.{}.TASKS", launch.team().job_id, launch.id.map_or(0, |id| id.attempt))
}
