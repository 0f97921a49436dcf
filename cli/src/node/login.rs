//! pbs_login, for pam_exec. Whatever goes wrong, nobody but root and the named groups gets in.

use std::{
    env,
    io::Write,
    os::unix::process::parent_id,
    thread,
    time::{Duration, Instant},
};

use clap::Parser;
use torsion_proto::{
    host::{
        self,
        accounts::{self, Who},
    },
    wire::task::{Login, answer, call, failure::Cause},
};

use super::LocalMom;
use crate::commands::shared::console::{Console, LOCAL_ERROR, Outcome, Stop};

/// Enough for a MOM to restart.
const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(100);

/// Lets a user log in only while they have a job on this node, and makes the login part of that job.
///
/// It is run by pam_exec. Add these as the last of their kinds to /etc/pam.d/sshd:
///
///   account required pam_exec.so quiet stdout /usr/bin/pbs_login --allow wheel
///   session required pam_exec.so quiet stdout /usr/bin/pbs_login --allow wheel
#[derive(Parser)]
#[command(name = "pbs_login", verbatim_doc_comment)]
pub struct Options {
    /// Members of these groups get in without a job, as root does
    #[arg(long, value_name = "GROUP,...", value_delimiter = ',')]
    allow: Vec<String>,
    #[command(flatten)]
    mom: LocalMom,
}

pub fn main(options: Options, console: &mut Console) -> Outcome {
    let (Ok(stage), Ok(user)) = (env::var("PAM_TYPE"), env::var("PAM_USER")) else {
        return Err(Stop::usage("this is for pam_exec to run; see --help"));
    };
    let session = match stage.as_str() {
        "account" => None,
        // pam_exec runs in the process from which the whole login will descend.
        "open_session" => Some(parent_id() as i32),
        "close_session" => return Ok(()),
        _ => return Err(Stop::usage("this belongs in PAM's account and session lines")),
    };
    let Err(why) = decide(&options, user, session) else { return Ok(()) };
    writeln!(console.out, "Access to {} denied: {why}.", host::name())?;
    Err(Stop::failure(LOCAL_ERROR, ""))
}

fn decide(options: &Options, user: String, session: Option<i32>) -> Result<(), String> {
    let account = accounts::look_up(&Who::Name(user)).ok().flatten();
    let account = account.ok_or("your account cannot be looked up")?;
    if account.uid == 0 || account.groups.iter().any(|group| options.allow.contains(&group.name)) {
        return Ok(());
    }
    let login =
        Login { uid: account.uid, from: env::var("PAM_RHOST").unwrap_or_default(), session };
    let began = Instant::now();
    loop {
        match options.mom.call(call::Kind::Login(login.clone())) {
            Ok(answer::Kind::Done(_)) => return Ok(()),
            Ok(answer::Kind::Failure(failure)) if failure.cause() != Cause::TryAgain => {
                return Err(failure.message);
            }
            _ if began.elapsed() < PATIENCE => thread::sleep(PAUSE),
            _ => return Err("pbs_mom does not answer, so your jobs here cannot be found".into()),
        }
    }
}
