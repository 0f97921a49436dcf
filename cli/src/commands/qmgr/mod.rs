//! qmgr: reads commands in Torque's administration language, and carries them out one by one.

mod execute;
mod show;
mod statements;
mod syntax;

use std::io::{self, BufRead, IsTerminal, Write};

use clap::Parser;
use torsion_proto::wire::batch::Object;

use self::syntax::Command;
use super::shared::{
    console::{Console, Outcome, Stop},
    server,
};
use torsion_client::Client;

/// qmgr's exit status after any command that failed.
const FAILED: u8 = 2;

const LANGUAGE: &str = "Commands:
  create queue|node NAME[,NAME] [ATTRIBUTE = VALUE, ...]
  delete queue|node NAME[,NAME]
  set    server|queue|node [NAME[,NAME]] ATTRIBUTE =|+=|-= VALUE, ...
  unset  server|queue|node [NAME[,NAME]] ATTRIBUTE, ...
  list   server|queue|node [NAME[,NAME]] [ATTRIBUTE, ...]
  print  server|queue|node [NAME[,NAME]] [ATTRIBUTE, ...]    as commands that load again
  help
  quit

Commands and objects may be shortened (p s). A ; or a line break ends a command, # starts a comment,
and \\ continues a line. Quote a value that has spaces.

Examples:
  qmgr -c 'create queue long queue_type = execution, enabled = true, started = true'
  qmgr -c 'set queue long resources_max.walltime = 72:00:00'
  qmgr -c 'set node n1 properties += bigmem'
  qmgr -c 'print server' > saved; qmgr < saved";

/// Configure the server, queues and nodes, with commands from -c or standard input.
#[derive(Parser)]
#[command(after_help = LANGUAGE)]
pub struct Options {
    /// Carry out this command and exit
    #[arg(short = 'c')]
    command: Option<String>,
    /// Stop at the first command that fails
    #[arg(short = 'a')]
    abort: bool,
    /// Print each command before carrying it out
    #[arg(short = 'e')]
    echo: bool,
    /// Only check the syntax
    #[arg(short = 'n')]
    check_only: bool,
    /// Print no error messages
    #[arg(short = 'z')]
    quiet: bool,
    /// The server's name, to make sure that it is the right one
    server: Option<String>,
}

pub fn main(options: Options, console: &mut Console) -> Outcome {
    console.is_quiet = options.quiet;
    let mut client = Client::from_environment();
    server::resolve(&mut client, Object::Server, options.server.as_deref().unwrap_or_default())?;
    let mut input: Box<dyn BufRead> = match &options.command {
        Some(command) => Box::new(command.as_bytes()),
        None => Box::new(io::stdin().lock()),
    };
    let is_interactive = options.command.is_none() && io::stdin().is_terminal();
    loop {
        if is_interactive {
            write!(console.out, "Qmgr: ")?;
        }
        // Whoever feeds us may be waiting for the last answer.
        console.out.flush()?;
        let read = statements::read(&mut input);
        let read = read.map_err(|error| Stop::local(format!("cannot read commands: {error}")))?;
        let Some(statements) = read else { return Ok(()) };
        for statement in statements {
            if options.echo {
                writeln!(console.out, "{statement}")?;
            }
            match syntax::parse(&statement) {
                Ok(Command::Quit) => return Ok(()),
                Ok(Command::Help) => writeln!(console.out, "{LANGUAGE}")?,
                Ok(Command::Order(_)) if options.check_only => {}
                Ok(Command::Order(order)) => execute::carry_out(&order, &mut client, console)?,
                Err(message) => console.fail_verbatim(FAILED, format_args!("qmgr: {message}")),
            }
            if options.abort && console.has_failed() {
                return Ok(());
            }
        }
    }
}
