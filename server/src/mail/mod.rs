//! Mail about jobs: who gets which, and in Torque's form what it says.

mod sendmail;

use itertools::Itertools;
pub use sendmail::Postman;
use torsion_proto::{
    JobName,
    attributes::{JobAttribute, ServerAttribute as S},
    resources::{Size, Span},
};

use crate::{
    model::{Job, Run, Stream, scope_of},
    state::State,
};

const MOST_RECIPIENTS: usize = 32;
const MOST_SUBJECT_CHARACTERS: usize = 200;

#[derive(Debug)]
pub struct Letter {
    pub program: Option<String>,
    pub from: String,
    pub to: Vec<String>,
    /// Headers and body.
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Begun,
    Ended {
        has_failed: bool,
    },
    Aborted,
    /// By someone other than its owner.
    Deleted,
}

pub struct News<'a> {
    pub state: &'a State,
    pub job: &'a Job,
    pub name: JobName,
    pub run: Option<&'a Run>,
    pub occasion: Occasion,
    pub comment: &'a str,
}

/// Plain `user` or `user@domain`: nothing that sendmail could take for an option, file or program.
pub fn is_address(text: &str) -> bool {
    let is_plain = |part: &str| {
        part.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && part.chars().all(|c| c.is_alphanumeric() || "._+-='".contains(c))
    };
    text.splitn(2, '@').all(is_plain)
}

impl News<'_> {
    /// `None` if nobody wants one.
    pub fn letter(&self) -> Option<Letter> {
        let server = &self.state.server;
        let (from, domain) = (server.text(S::MailFrom), server.text(S::MailDomain));
        if !self.is_wanted() || [from, domain].contains(&Some("never")) {
            return None;
        }
        let domain = domain.map(|domain| domain.trim_start_matches('@'));
        let named = self.job.settings.list(JobAttribute::MailUsers).iter().map(String::as_str);
        let mut to = named.filter(|to| is_address(to)).take(MOST_RECIPIENTS).collect_vec();
        if to.is_empty() {
            to.push(&self.job.who().user);
        }
        let whole = |to: &str| match to.contains('@') {
            true => to.to_owned(),
            false => format!("{to}@{}", domain.unwrap_or(&self.job.origin.host)),
        };
        let to = to.into_iter().map(whole).filter(|to| is_address(to)).collect_vec();
        let subject = self.expand(server.text(S::MailSubject).unwrap_or("PBS JOB %i"));
        let subject: String = (subject.chars().take(MOST_SUBJECT_CHARACTERS))
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        let body = server.text(S::MailBody).map_or_else(|| self.body(), |body| self.expand(body));
        // To sendmail, a line of one dot ends the message.
        let body = body.lines().map(|line| if line == "." { ". " } else { line }).join("\n");
        (!to.is_empty()).then(|| Letter {
            program: server.text(S::SendmailPath).map(Into::into),
            from: from.unwrap_or("adm").into(),
            text: format!(
                "To: {}\nSubject: {subject}\nPrecedence: bulk\n\n{body}\n\n",
                to.join(",")
            ),
            to,
        })
    }

    fn is_wanted(&self) -> bool {
        let points = self.job.settings.text(JobAttribute::MailPoints).unwrap_or("a");
        !points.contains('p')
            && match self.occasion {
                Occasion::Begun => points.contains('b'),
                Occasion::Ended { has_failed } => {
                    points.contains('e') || (has_failed && points.contains('f'))
                }
                Occasion::Aborted => points.contains(['a', 'e', 'f']),
                Occasion::Deleted => points != "n" || !self.state.server.is_on(S::NoMailForce),
            }
    }

    fn body(&self) -> String {
        let host = if self.run.is_some() { "Exec host:  %h\n" } else { "" };
        let details = if self.details().is_empty() { "" } else { "%d\n" };
        self.expand(&format!(
            "PBS Job Id: %i\nJob Name:   %j\n{host}%m\n{details}Error_Path: %k\nOutput_Path: %l"
        ))
    }

    fn details(&self) -> String {
        let status =
            self.run.and_then(Run::end).map(|end| format!("Exit_status={}", end.exit_status));
        let comment = (!self.comment.is_empty()).then(|| self.comment.to_owned());
        comment.into_iter().chain(status).chain(self.usage()).join("\n")
    }

    fn usage(&self) -> Option<String> {
        let usage = &self.run.filter(|run| !run.is_active())?.usage;
        Some(format!(
            "resources_used.cput={}\nresources_used.vmem={}\nresources_used.walltime={}\n\
             resources_used.mem={}\nresources_used.energy_used=0",
            Span(usage.cpu_millis / 1000),
            Size::in_kilobytes(usage.virtual_bytes),
            Span(usage.wall_millis / 1000),
            Size::in_kilobytes(usage.memory_bytes),
        ))
    }

    /// Only the format is read for `%` and `\`, never what is put into it.
    fn expand(&self, format: &str) -> String {
        let (mut text, mut rest) = (String::new(), format.chars());
        while let Some(c) = rest.next() {
            match rest.clone().next().and_then(|next| self.meaning_of(c, next)) {
                Some(meaning) => {
                    text += &meaning;
                    rest.next();
                }
                None => text.push(c),
            }
        }
        text
    }

    fn meaning_of(&self, sign: char, letter: char) -> Option<String> {
        let (job, index) = (self.job, scope_of(self.name).index);
        let path = |stream| {
            let destination = job.path_of(stream, index);
            format!("{}:{}", destination.host, destination.path)
        };
        let (reason, message) = match self.occasion {
            Occasion::Begun => ("beginning", "Begun execution"),
            Occasion::Ended { .. } => ("exiting", "Execution terminated"),
            Occasion::Aborted => ("aborting", "Aborted by PBS Server "),
            Occasion::Deleted => ("being deleted", "job deleted"),
        };
        Some(match (sign, letter) {
            ('\\', 'n') => "\n".into(),
            ('\\', 't') => "\t".into(),
            ('\\', '\\' | '\'' | '"') | ('%', '%') => letter.into(),
            ('%', 'd') => self.details(),
            ('%', 'h') => self.run.map(Run::exec_host).unwrap_or_default(),
            ('%', 'i') => self.state.full_id(self.name),
            ('%', 'j') => job.member_name(index),
            ('%', 'k') => path(Stream::Error),
            ('%', 'l') => path(Stream::Output),
            ('%', 'm') => message.into(),
            ('%', 'o') => job.origin.owner(),
            ('%', 'q') => job.who().queue.to_string(),
            ('%', 'r') => reason.into(),
            ('%', 'R') => job.needs.list.iter().map(|(name, v)| format!("{name}={v}")).join("\n"),
            ('%', 'u') => self.usage().unwrap_or_default(),
            ('%', 'w') => job.origin.work_directory().into(),
            _ => return None,
        })
    }
}
