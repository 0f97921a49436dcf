//! momctl: asks MOMs about themselves, and has them act.

mod output;

use std::{io::Write, path::PathBuf};

use clap::{ArgGroup, Parser};
use itertools::Itertools;
use torsion_client::{Client, Error};
use torsion_proto::{
    Code,
    host::files,
    wire::{
        batch::Object,
        task::{answer, call, failure::Cause},
        tunnel::{Diagnosis, Errand, errand::Kind, open::Purpose},
    },
};

use super::{LocalMom, read_answer};
use crate::commands::shared::{
    console::{Console, LOCAL_ERROR, Outcome, Stop},
    json::{Document, Json},
    text::strerror,
};

const THIS_HOST: &str = "localhost";

/// Diagnoses and controls MOMs: those of named nodes through the server, for managers, or else this
/// host's directly, for root.
#[derive(Parser)]
#[command(name = "momctl", group = ArgGroup::new("action"))]
pub struct Options {
    /// Show the MOM's state and jobs; from 1 on, with its settings and their usage
    #[arg(short = 'd', value_name = "LEVEL", group = "action")]
    level: Option<u32>,
    /// Show one fact, such as loadave; --json -d 0 lists them all
    #[arg(short = 'q', value_name = "ATTR", group = "action")]
    queries: Vec<String>,
    /// Kill the job's part on the node at once, or `all` jobs'
    #[arg(short = 'c', value_name = "JOB", group = "action")]
    clear: Option<String>,
    /// Run the health checks, and report to the server
    #[arg(short = 'C', short_alias = 'u', group = "action")]
    cycle: bool,
    /// Read mom_priv/config again, and show any mistake in it
    #[arg(short = 'r', value_name = "FILE", num_args = 0..=1, default_missing_value = "", group = "action")]
    reconfigure: Option<String>,
    /// Stop the MOM; its jobs go on
    #[arg(short = 's', group = "action")]
    shut_down: bool,
    /// Show the cores of each NUMA node
    #[arg(short = 'l', group = "action")]
    layout: bool,
    /// Nodes, or `:PROPERTY` for all that have it, or `:ALL`
    #[arg(short = 'h', value_name = "HOST,...", value_delimiter = ',')]
    hosts: Vec<String>,
    /// A file that names nodes
    #[arg(short = 'f', value_name = "HOSTFILE")]
    host_file: Option<PathBuf>,
    /// Has no effect: a node is known by its name
    #[arg(short = 'p', value_name = "PORT")]
    _port: Option<u16>,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    mom: LocalMom,
}

enum Trouble {
    NotAllowed,
    Other(String),
}

pub fn main(options: Options, console: &mut Console) -> Outcome {
    let (kind, subject) = options.errand()?;
    let mut client = Client::from_environment();
    let nodes = options.nodes(&mut client)?;
    let (mut answers, mut failures) = (Document::map("nodes"), 0);
    for node in &nodes {
        let errand = Errand {
            node: node.clone(),
            kind: kind.into(),
            subject: subject.into(),
            questions: None,
        };
        match options.send(errand, &mut client) {
            Ok(found) if options.json.is_wanted() => {
                answers.insert(&mut console.out, &found.node, &options.as_json(&found))?
            }
            Ok(found) => options.print(kind, &found, console)?,
            Err(Trouble::NotAllowed) => {
                console.fail_verbatim(LOCAL_ERROR, "Must be run as root");
                return Ok(());
            }
            Err(Trouble::Other(why)) => {
                failures += 1;
                console.fail(LOCAL_ERROR, format_args!("{node}: {why}"));
            }
        }
    }
    if options.json.is_wanted() {
        answers.finish(&mut console.out)?;
    } else if nodes.len() > 1 {
        writeln!(
            console.out,
            "Node Summary:  {} Successful  {failures} Failed",
            nodes.len() - failures
        )?;
    }
    Ok(())
}

impl Options {
    fn errand(&self) -> Outcome<(Kind, &str)> {
        Ok(match self {
            Self { clear: Some(job), .. } => (Kind::Clear, job),
            Self { reconfigure: Some(file), .. } => (Kind::Reconfigure, file),
            Self { cycle: true, .. } => (Kind::Cycle, ""),
            Self { shut_down: true, .. } => (Kind::ShutDown, ""),
            _ if self.level.is_some() || self.layout || !self.queries.is_empty() => {
                (Kind::Diagnose, "")
            }
            _ => {
                return Err(Stop::local(
                    "no command specified: give one of -c, -C, -d, -l, -q, -r and -s",
                ));
            }
        })
    }

    fn nodes(&self, client: &mut Client) -> Outcome<Vec<String>> {
        let mut named = self.hosts.clone();
        if let Some(path) = &self.host_file {
            let text = files::read_optional(path)
                .map_err(|error| Stop::local(format_args!("{error:#}")))?;
            let text = text
                .ok_or_else(|| Stop::local(format_args!("there is no file {}", path.display())))?;
            let words =
                files::setting_lines(&text).flat_map(|(_, line)| line.split([',', ' ', '\t']));
            named.extend(words.filter(|word| !word.is_empty()).map(String::from));
        } else if named.is_empty() {
            named.push(THIS_HOST.into());
        }
        let mut nodes = Vec::new();
        for name in named {
            match name.as_str() {
                property if property.starts_with(':') => {
                    let selector =
                        if property.eq_ignore_ascii_case(":all") { "" } else { property };
                    nodes.extend(
                        client.describe(Object::Node, selector)?.into_iter().map(|node| node.name),
                    );
                }
                _ => nodes.push(name),
            }
        }
        match nodes.is_empty() {
            true => Err(Stop::local("that names no node")),
            false => Ok(nodes.into_iter().unique().collect()),
        }
    }

    fn send(&self, errand: Errand, client: &mut Client) -> Result<Diagnosis, Trouble> {
        let answer = match errand.node.as_str() {
            THIS_HOST => self.mom.call(call::Kind::Errand(errand)).map_err(|error| {
                let (home, why) = (self.mom.home.display(), strerror(&error));
                format!("no MOM answers in {home} ({why}); name a node with -h")
            }),
            _ => match client.tunnel(Purpose::Errand(errand)) {
                Ok(connection) => {
                    read_answer(connection).map_err(|_| "its MOM did not answer".into())
                }
                Err(Error::Refused(refusal)) if refusal.is(Code::Unauthorized) => {
                    return Err(Trouble::NotAllowed);
                }
                Err(Error::Refused(refusal)) if !refusal.detail.is_empty() => Err(refusal.detail),
                Err(error) => Err(error.to_string()),
            },
        };
        match answer.map_err(Trouble::Other)? {
            answer::Kind::Diagnosis(found) => {
                match self.queries.iter().find(|name| !found.facts.contains_key(*name)) {
                    None => Ok(found),
                    Some(name) => {
                        let known = found.facts.keys().sorted().join(", ");
                        Err(Trouble::Other(format!(
                            "{name} cannot be queried or set; it knows {known}"
                        )))
                    }
                }
            }
            answer::Kind::Failure(failure) if failure.cause() == Cause::Forbidden => {
                Err(Trouble::NotAllowed)
            }
            answer::Kind::Failure(failure) => Err(Trouble::Other(failure.message)),
            _ => Err(Trouble::Other("its answer does not fit the request".into())),
        }
    }
}
