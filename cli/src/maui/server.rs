//! Asking the server, and the choice between text and JSON.

use std::io::{self, Write};

use serde::{Serialize, de::DeserializeOwned};
use torsion_client::{self as client, Client};
use torsion_proto::{
    Code, Refusal,
    wire::batch::{Done, Inquiry, Steer, change, inquiry::Subject, steer},
};

use crate::commands::shared::console::{Console, LOCAL_ERROR, Outcome, Stop};
use crate::commands::shared::json::Json;

pub type Out<'a> = &'a mut dyn Write;

#[derive(clap::Args)]
pub struct Format {
    #[command(flatten)]
    json: Json,
}

impl Format {
    pub fn print<T: Serialize>(
        &self,
        console: &mut Console,
        answer: &T,
        as_text: impl FnOnce(Out, &T) -> io::Result<()>,
    ) -> Outcome {
        if !self.json.is_wanted() {
            return Ok(as_text(&mut console.out, answer)?);
        }
        serde_json::to_writer(&mut console.out, answer).map_err(io::Error::from)?;
        Ok(writeln!(console.out)?)
    }
}

pub fn ask<T: DeserializeOwned>(subject: Subject, name: &str) -> Outcome<T> {
    inquire(Inquiry { subject: subject.into(), name: name.into(), applicant: None })
}

pub fn inquire<T: DeserializeOwned>(inquiry: Inquiry) -> Outcome<T> {
    decode(&Client::from_environment().inquire(inquiry).map_err(stop)?)
}

pub fn decode<T: DeserializeOwned>(json: &[u8]) -> Outcome<T> {
    serde_json::from_slice(json)
        .map_err(|error| Stop::local(format_args!("cannot read the server's answer: {error}")))
}

pub fn steer(kind: steer::Kind) -> Outcome<Done> {
    change(change::Kind::Steer(Steer { kind: Some(kind) }))
}

pub fn change(kind: change::Kind) -> Outcome<Done> {
    Client::from_environment().change(kind).map_err(stop)
}

fn stop(error: client::Error) -> Stop {
    match error {
        client::Error::Refused(refusal) => Stop::failure(LOCAL_ERROR, complaint(&refusal)),
        other => other.into(),
    }
}

/// In Maui's words, where it has any.
pub fn complaint(refusal: &Refusal) -> String {
    let Refusal { target, detail, .. } = refusal;
    let why = match Code::from_number(refusal.code) {
        Some(Code::UnknownJob) => return format!("cannot locate job '{target}'"),
        Some(Code::UnknownNode) if !target.is_empty() => {
            return format!("cannot locate node '{target}'");
        }
        Some(Code::Unauthorized) => format!("not authorized: {detail}"),
        _ if detail.is_empty() || !refusal.subject.is_empty() => refusal.to_string(),
        _ => detail.clone(),
    };
    if target.is_empty() { why } else { format!("job {target}: {why}") }
}
