//! Prints a listing of jobs page by page, as it arrives.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use torsion_client::{Client, Error};
use torsion_proto::{
    Code, Refusal,
    attributes::JobAttribute,
    sheet::Sheet,
    wire::batch::{Object, reply},
};

use super::{Options, full, job_table::Layout, seen::Seen};
use crate::commands::shared::{
    console::{Console, Outcome},
    json::Document,
    server,
    text::Calendar,
    xml,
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
        client.try_list_jobs(options.listing(selectors), |page| -> Outcome {
            match page {
                reply::Kind::Refusal(why) => console.fail(why.exit_status(), complaint(&why)),
                page => printer.write(&mut console.out, page)?,
            }
            Ok(())
        })?;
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

enum Form {
    Table(Layout),
    Full {
        calendar: Calendar,
        is_folded: bool,
    },
    Xml,
    /// Several operands may name one job, which as a key may come only once.
    Json {
        document: Document,
        seen: Option<Seen>,
    },
}

struct Printer {
    form: Form,
    has_begun: bool,
}

impl Printer {
    fn new(options: &Options) -> Self {
        let form = match options.layout() {
            Some(layout) => Form::Table(layout),
            None if options.json.is_wanted() => Form::Json {
                document: Document::map(Document::JOBS),
                seen: (options.operands.len() > 1).then(Seen::default),
            },
            None if options.xml => Form::Xml,
            None => Form::Full {
                calendar: Calendar::new(TimeZone::system()),
                is_folded: !options.one_line,
            },
        };
        Self { form, has_begun: false }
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
            (reply::Kind::Sheets(page), _) => {
                page.sheets().try_for_each(|job| self.write_job(out, job))
            }
            _ => Ok(()),
        }
    }

    fn write_job(&mut self, out: &mut impl Write, mut job: Sheet) -> io::Result<()> {
        self.begin(out, job.name)?;
        match &mut self.form {
            Form::Full { calendar, is_folded } => {
                job.join_variables();
                calendar.show_dates::<JobAttribute>(&mut job);
                full::write(out, "Job Id", &job, *is_folded)
            }
            Form::Xml => {
                job.join_variables();
                xml::write(out, "Job", "Job_Id", &job)
            }
            Form::Json { document, seen } => {
                match seen.as_mut().is_none_or(|seen| seen.insert(job.name)) {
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
    use super::*;
    use crate::commands::shared::fixtures::{printed, status};

    fn listing(form: Form, ids: &[&str], has_failed: bool) -> String {
        let mut printer = Printer { form, has_begun: false };
        printed(|out| {
            for id in ids {
                printer.write_job(out, (&status(id, &[("ctime", "0")])).into())?;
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
        let form = Form::Full { calendar: Calendar::new(TimeZone::UTC), is_folded: true };
        assert_eq!(
            listing(form, &["1.s"], false),
            "Job Id: 1.s\n    ctime = Thu Jan  1 00:00:00 1970\n\n"
        );
    }
}
