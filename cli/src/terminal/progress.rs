//! What qsub keeps going with the server for as long as its job lasts.

use std::{io::Read, thread, time::Duration};

use tokio::sync::watch;
use torsion_client::{Client, Error};
use torsion_proto::wire::{batch::Status, tunnel::open::Purpose};

const PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    #[default]
    Waiting,
    Started,
    Exiting,
    Over,
}

#[derive(Clone)]
pub struct Progress(watch::Receiver<(Stage, Status)>);

impl Progress {
    pub fn follow(client: &Client, job: &str) -> Self {
        let (sender, receiver) = watch::channel(Default::default());
        let (attending, attended) = (client.another(), job.to_owned());
        thread::spawn(|| attend(attending, attended));
        let (mut client, job) = (client.another(), job.to_owned());
        thread::spawn(move || {
            for (stage, letters) in
                [(Stage::Started, "RSEC"), (Stage::Exiting, "EC"), (Stage::Over, "C")]
            {
                let status = await_state(&mut client, &job, letters);
                sender.send_replace((stage, status));
            }
        });
        Self(receiver)
    }

    pub async fn reaches(&self, stage: Stage) {
        let _ = self.0.clone().wait_for(|(reached, _)| *reached >= stage).await;
    }

    /// The job's attribute, once it has come to its end.
    pub fn attribute(&self, name: &str) -> Option<String> {
        let (stage, status) = &*self.0.borrow();
        status.get(name).filter(|_| *stage >= Stage::Exiting).map(String::from)
    }
}

/// Empty if the server no longer knows the job.
fn await_state(client: &mut Client, job: &str, letters: &str) -> Status {
    loop {
        match client.await_state(job, letters) {
            Ok(status) if status.get("job_state").is_some_and(|state| letters.contains(state)) => {
                return status;
            }
            Ok(_) => {}
            Err(Error::Refused(_)) => return Status::default(),
            Err(_) => thread::sleep(PAUSE),
        }
    }
}

/// The server deletes the job unless this connection is there.
fn attend(mut client: Client, job: String) {
    loop {
        match client.tunnel(Purpose::Attend(job.clone())) {
            Ok(mut connection) => drop(connection.read(&mut [0])),
            Err(_) => thread::sleep(PAUSE),
        }
    }
}
