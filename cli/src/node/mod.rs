//! The commands that deal with a node rather than with the server.

mod login;
mod momctl;
mod qpeek;
mod reader;

use std::{
    io::{self, BufReader},
    os::unix::net::UnixStream,
    path::PathBuf,
    time::Duration,
};

use clap::Args;
pub use reader::main as read_output;
use torsion_client::task;
use torsion_proto::{
    frame,
    host::{MomHome, socket},
    wire::task::{Answer, answer, call},
};

use crate::{
    Program,
    commands::shared::{
        arguments::definition,
        console::{run, run_parsed},
    },
};

pub const PROGRAMS: &[Program] = &[
    Program {
        name: "qpeek",
        summary: "Show or follow a running job's output",
        run: |a| run("qpeek", |c| qpeek::main(a, c)),
        definition: definition::<qpeek::Options>,
    },
    Program {
        name: "momctl",
        summary: "Diagnose and control a node's MOM",
        run: |a| run_parsed("momctl", a, momctl::main),
        definition: definition::<momctl::Options>,
    },
    Program {
        name: "pbs_login",
        summary: "For pam_exec: let only users with a job on this node log in",
        run: |a| run_parsed("pbs_login", a, login::main),
        definition: definition::<login::Options>,
    },
];

const ANSWER_LIMIT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct LocalMom {
    /// The home of this host's MOM
    #[arg(long, value_name = "DIR", default_value = MomHome::DEFAULT)]
    pub home: PathBuf,
}

impl LocalMom {
    pub fn call(&self, call: call::Kind) -> io::Result<answer::Kind> {
        let stream = socket::connect(&MomHome::new(&self.home).socket())?;
        frame::write(&stream, &task::request("", 0, call))?;
        read_answer(BufReader::new(stream))
    }
}

pub fn read_answer(mut connection: BufReader<UnixStream>) -> io::Result<answer::Kind> {
    connection.get_ref().set_read_timeout(Some(ANSWER_LIMIT))?;
    frame::read::<Answer>(&mut connection)?.kind.ok_or(io::ErrorKind::InvalidData.into())
}
