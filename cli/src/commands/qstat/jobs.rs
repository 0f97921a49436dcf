//! Prints a listing of jobs page by page, as it arrives.

use std::{
    collections::HashSet,
    io::{self, Write},
};

use jiff::tz::TimeZone;
use torsion_client::{Client, Error};
use torsion_proto::{
    Code, Refusal,
    attributes::{Attribute, JobAttribute},
    wire::batch::{Object, Status, reply},
};

use super::{Options, full, job_table::Layout};
use crate::commands::shared::{
    console::{Console, Outcome},
    json::Document,
    server, text, xml,
};

pub fn list(options: &Options, client: &mut Client, console: &mut Console) -> Outcome {
    let mut selectors = Vec::with_capacity(options.operands.len());
    for operand in &options.operands {
        let selector = server::job_id(client, operand).transpose();
        match selector.unwrap_or_else(|| client.resolve(Object::Queue, operand.trim())) {
            Ok(selector) => selectors.push(selector.to_owned()),
            Err(Error::Refused(refusal)) => console.fail(refusal.exit_status(), refusal),
            Err(error) => return Err(error.into()),
        }
    }
    let mut printer = Printer::new(options);
    if !selectors.is_empty() || options.operands.is_empty() {
        // A bare @SERVER names all of its jobs.
        if selectors.iter().any(String::is_empty) {
            selectors.clear();
        }
        let mut written = Ok(());
        client.list_jobs(options.listing(selectors), |page| match page {
            reply::Kind::Refusal(refusal) => {
                console.fail(refusal.exit_status(), complaint(&refusal))
            }
            page if written.is_ok() => written = printer.write(&mut console.out, page),
            _ => {}
        })?;
        written?;
    }
    let has_failed = console.has_failed();
    Ok(printer.finish(&mut console.out, has_failed)?)
}

fn complaint(refusal: &Refusal) -> String {
    if !refusal.is(Code::UnknownQueue) {
        return format!("{refusal} {}", refusal.target);
    }
    let advice = refusal.detail.find(';').map_or("", |start| &refusal.detail[start..]);
    format!("Unknown queue destination {}{advice}", refusal.target)
}

fn condense(job: &mut Status) {
    use JobAttribute::*;
    let kept = [Name, JobOwner, ResourcesUsed, State, Queue].map(Attribute::name);
    job.fields.retain(|field| kept.contains(&field.name.as_str()));
    job.variables.clear();
}

enum Form {
    Table(Layout),
    Full {
        zone: TimeZone,
        is_folded: bool,
    },
    Xml,
    /// Several operands may name one job, which as a key may come only once.
    Json {
        document: Document,
        seen: Option<HashSet<String>>,
    },
}

struct Printer {
    form: Form,
    is_condensed: bool,
    has_begun: bool,
}

impl Printer {
    fn new(options: &Options) -> Self {
        let form = match options.layout() {
            Some(layout) => Form::Table(layout),
            None if options.json.is_wanted() => Form::Json {
                document: Document::map(Document::JOBS),
                seen: (options.operands.len() > 1).then(HashSet::new),
            },
            None if options.xml => Form::Xml,
            None => Form::Full { zone: TimeZone::system(), is_folded: !options.one_line },
        };
        Self { form, is_condensed: options.condensed, has_begun: false }
    }

    /// The heading waits for the first job, since an empty listing has none.
    fn begin(&mut self, out: &mut impl Write, first_id: &str) -> io::Result<()> {
        match (std::mem::replace(&mut self.has_begun, true), &self.form) {
            (false, Form::Table(layout)) => layout.write_heading(out, first_id),
            (false, Form::Xml) => {
                out.write_all(b"<?xml version=\"1.0\"?>\n")?;
                out.write_all(xml::OPENING)
            }
            _ => Ok(()),
        }
    }

    fn write(&mut self, out: &mut impl Write, page: reply::Kind) -> io::Result<()> {
        match (page, &self.form) {
            (reply::Kind::Table(table), &Form::Table(layout)) => {
                if let Some(first_id) = table.cells().next() {
                    self.begin(out, first_id)?;
                }
                layout.write_rows(out, &table)
            }
            (reply::Kind::Statuses(page), _) => {
                page.statuses.into_iter().try_for_each(|job| self.write_job(out, job))
            }
            _ => Ok(()),
        }
    }

    fn write_job(&mut self, out: &mut impl Write, mut job: Status) -> io::Result<()> {
        self.begin(out, &job.name)?;
        if self.is_condensed {
            condense(&mut job);
        }
        match &mut self.form {
            Form::Full { zone, is_folded } => {
                text::show_dates::<JobAttribute>(&mut job, zone);
                full::write(out, "Job Id", &job, *is_folded)
            }
            Form::Xml => xml::write(out, "Job", "Job_Id", &job),
            Form::Json { document, seen } => {
                match seen.as_mut().is_none_or(|seen| seen.insert(job.name.clone())) {
                    true => document.insert_job(out, &job),
                    false => Ok(()),
                }
            }
            Form::Table(_) => Ok(()),
        }
    }

    /// No jobs at all make an empty XML document, but as in Torque only unknown ones make none.
    fn finish(&mut self, out: &mut impl Write, has_failed: bool) -> io::Result<()> {
        match &self.form {
            Form::Json { document, .. } => document.finish(out),
            Form::Xml if self.has_begun || !has_failed => {
                self.begin(out, "")?;
                out.write_all(xml::CLOSING)
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use torsion_proto::wire::batch::Statuses;

    use super::*;
    use crate::commands::shared::fixtures::{printed, status};

    fn listing(form: Form, ids: &[&str], has_failed: bool) -> String {
        let mut printer = Printer { form, is_condensed: false, has_begun: false };
        printed(|out| {
            for id in ids {
                let statuses = vec![status(id, &[("ctime", "0")])];
                printer.write(out, reply::Kind::Statuses(Statuses { statuses }))?;
            }
            printer.finish(out, has_failed)
        })
    }

    #[test]
    fn xml_is_one_document() {
        assert_eq!(listing(Form::Xml, &[], false), "<?xml version=\"1.0\"?>\n<Data></Data>\n");
        assert_eq!(listing(Form::Xml, &[], true), "");
        assert_eq!(
            listing(Form::Xml, &["1.s", "2.s"], true),
            "<?xml version=\"1.0\"?>\n<Data><Job><Job_Id>1.s</Job_Id><ctime>0</ctime></Job>\
             <Job><Job_Id>2.s</Job_Id><ctime>0</ctime></Job></Data>\n"
        );
    }

    #[test]
    fn the_full_form_shows_dates() {
        let form = Form::Full { zone: TimeZone::UTC, is_folded: true };
        assert_eq!(
            listing(form, &["1.s"], false),
            "Job Id: 1.s\n    ctime = Thu Jan  1 00:00:00 1970\n\n"
        );
    }
}
