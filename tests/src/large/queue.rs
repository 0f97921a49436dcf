//! Filling a queue fast, through the socket that qsub uses.

use std::{io::BufReader, os::unix::net::UnixStream};

use torsion_proto::{
    PROTOCOL, frame,
    wire::batch::{Change, Reply, Request, Setting, Submit, Variable, change, reply, request},
};

use super::LargeCluster;
use crate::User;

/// Fairshare, limits and backfill.
pub const POLICY: &str = "FSPOLICY DEDICATEDPS\nFSUSERWEIGHT 10\nFSGROUPWEIGHT 5\n\
    QUEUETIMEWEIGHT 1\nBACKFILLPOLICY FIRSTFIT\nRESERVATIONDEPTH 2\n\
    USERCFG[DEFAULT] FSTARGET=1 MAXJOB=400 MAXPROC=4000\nGROUPCFG[DEFAULT] FSTARGET=5 MAXPROC=20000\n";

const SHAPES: u32 = 20;
/// The server answers one request of a connection at a time, so a commit has at most this many.
const CONNECTIONS: usize = 500;
const SENT_AHEAD: usize = 4;

/// From one core to four whole nodes, for half an hour to ten hours, with what qsub would add.
pub fn job_of_some_shape(number: u64, user: &User) -> Submit {
    let shape = fastrand::Rng::with_seed(number).u32(..SHAPES);
    let (nodes, cores) = (if shape % 5 == 4 { 4 } else { 1 }, 1 << (shape % 6));
    let mut settings = vec![
        Setting::new("Job_Name", format!("sample-{number}")),
        Setting::new("Resource_List.nodes", format!("{nodes}:ppn={cores}")),
        Setting::new("Resource_List.walltime", (1800 * (shape + 1)).to_string()),
    ];
    settings.extend(shape.is_multiple_of(3).then(|| Setting::new("Resource_List.pmem", "2gb")));
    let origin = user.environment().map(|(name, value)| (format!("PBS_O_{name}"), value));
    let directory = ("PBS_O_WORKDIR".into(), format!("{}/work", user.home.display()));
    let variables = origin.into_iter().chain([directory]);
    Submit {
        queue: String::new(),
        settings,
        variables: variables.map(|(name, value)| Variable::new(name, value)).collect(),
        script: format!("#!/bin/sh\ncd $PBS_O_WORKDIR\n./model-of-{} {shape}\n", user.name).into(),
    }
}

impl LargeCluster {
    /// Submits what `job` makes of each number below `count`, as each user in turn. The jobs may
    /// get their ids in another order.
    pub fn submit(&self, count: u64, mut job: impl FnMut(u64, &User) -> Submit) {
        let users = self.users.iter().cycle().take(CONNECTIONS.max(self.users.len()));
        let connect = |user: &User| BufReader::new(user.connect(&self.home().socket()));
        let mut lines: Vec<_> = users.map(|user| (user, connect(user), 0)).collect();
        for (number, turn) in (0..count).zip((0..lines.len()).cycle()) {
            let (user, connection, unanswered) = &mut lines[turn];
            match *unanswered {
                SENT_AHEAD => expect_done(connection),
                _ => *unanswered += 1,
            }
            let id = fastrand::u128(..).to_le_bytes().to_vec().into();
            let change = Change { id, kind: Some(change::Kind::Submit(job(number, user))) };
            let request = Request { protocol: PROTOCOL, kind: Some(request::Kind::Change(change)) };
            frame::write(connection.get_ref(), &request).unwrap();
        }
        for (_, mut connection, unanswered) in lines {
            (0..unanswered).for_each(|_| expect_done(&mut connection));
        }
    }
}

fn expect_done(connection: &mut BufReader<UnixStream>) {
    let reply: Reply = frame::read(connection).unwrap();
    assert!(matches!(reply.kind, Some(reply::Kind::Done(_))), "{reply:?}");
}
