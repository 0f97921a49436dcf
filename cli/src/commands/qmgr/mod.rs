//! qmgr: reads commands in Torque's administration language, and carries them out one by one.

mod execute;
pub mod show;
pub mod statements;
pub mod syntax;

use std::{
    collections::HashMap,
    io::{self, BufRead, IsTerminal, Write},
};

use clap::Parser;
use torsion_client::Client;

use self::{execute::Session, syntax::Command};
use super::shared::{
    console::{Console, Outcome, Stop},
    json::Json,
};

/// qmgr's exit status after any command that failed.
const FAILED: u8 = 2;

const LANGUAGE: &str = "Commands:
  create queue|node NAME[,NAME] [ATTRIBUTE = VALUE, ...]
  delete queue|node NAME[,NAME]
  set    server|queue|node [NAME[,NAME]] ATTRIBUTE =|+=|-= VALUE, ...
  unset  server|queue|node [NAME[,NAME]] ATTRIBUTE, ...
  list   server|queue|node [NAME[,NAME]] [ATTRIBUTE, ...]
  print  server|queue|node [NAME[,NAME]] [ATTRIBUTE, ...]    as commands that load again
  active queue|node [NAME[,NAME]]     what commands without names are about
  help   [server|queue|node]          this text, or the attributes that can be set
  quit

Commands and objects may be shortened (p s). A ; or a line break ends a command, # starts a comment,
and \\ continues a line. Quote a value that has spaces.
@default as a name is every queue or node; nodes may also be n[01-16] or :PROPERTY.

Examples:
  qmgr -c 'create queue long queue_type = execution, enabled = true, started = true'
  qmgr -c 'set queue long resources_max.walltime = 72:00:00'
  qmgr -c 'create node n[01-16] np = 64'
  qmgr -c 'set node n1 properties += bigmem'
  qmgr -c 'print server' > saved; qmgr < saved";

/// Configure the server, queues and nodes, with commands from -c or standard input.
#[derive(Parser)]
#[command(after_help = LANGUAGE)]
pub struct Options {
    /// Carry out this command and exit
    #[arg(short = 'c')]
    command: Vec<String>,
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
    #[command(flatten)]
    json: Json,
    /// The server's name, to make sure that it is the right one
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
}

pub fn main(options: Options, console: &mut Console) -> Outcome {
    console.is_quiet = options.quiet;
    let mut client = Client::from_environment();
    options.servers.iter().try_for_each(|server| client.confirm(server))?;
    let is_json = options.json.is_wanted();
    let mut session = Session { client, is_json, active: HashMap::new(), place: String::new() };
    let given = options.command.join("\n");
    let mut input: Box<dyn BufRead> = match options.command.is_empty() {
        true => Box::new(io::stdin().lock()),
        false => Box::new(given.as_bytes()),
    };
    let is_interactive = options.command.is_empty() && io::stdin().is_terminal();
    let mut line_count = 0;
    loop {
        if is_interactive {
            write!(console.out, "Qmgr: ")?;
        }
        // Whoever feeds us may be waiting for the last answer.
        console.out.flush()?;
        if options.command.is_empty() && !is_interactive {
            session.place = format!(" (line {})", line_count + 1);
        }
        let read = statements::read(&mut input, &mut line_count);
        let read = read.map_err(|error| Stop::local(format!("cannot read commands: {error}")))?;
        let Some(statements) = read else { return Ok(()) };
        for statement in statements {
            if options.echo {
                writeln!(console.out, "{statement}")?;
            }
            match syntax::parse(&statement) {
                Ok(Command::Quit) => return Ok(()),
                Ok(Command::Help(None)) => writeln!(console.out, "{LANGUAGE}")?,
                Ok(Command::Help(Some(object))) => show::help(&mut console.out, object)?,
                Ok(Command::Nothing) => {}
                Ok(Command::Order(_)) if options.check_only => {}
                Ok(Command::Order(order)) => session.carry_out(&order, console)?,
                Err(message) => {
                    let message = message.replacen('\n', &format!("{}\n", session.place), 1);
                    console.fail_verbatim(FAILED, format_args!("qmgr: {message}"));
                }
            }
            if options.abort && console.has_failed() {
                return Ok(());
            }
        }
    }
}
