//! Prints a listing of jobs page by page, as it arrives.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use torsion_proto::{
    Code, JobName, Refusal,
    attributes::JobAttribute,
    wire::batch::{Object, reply},
};

use super::{Options, full, job_table::Layout};
use crate::commands::shared::{
    console::{Console, Outcome},
    server, text, xml,
};
use torsion_client::Client;

pub fn list(options: &Options, client: &mut Client, console: &mut Console) -> Outcome {
    let mut selectors = Vec::with_capacity(options.operands.len());
    for operand in options.operands.iter().map(|operand| operand.trim()) {
        selectors.push(match JobName::parse(operand) {
            Some(_) => operand.to_owned(),
            None => server::resolve(client, Object::Queue, operand)?.to_owned(),
        });
    }
    // A bare @SERVER names all of its jobs.
    if selectors.iter().any(String::is_empty) {
        selectors.clear();
    }
    let mut printer = Printer::new(options);
    let mut written = Ok(());
    client.list_jobs(options.listing(selectors), |page| match page {
        reply::Kind::Refusal(refusal) => console.fail(refusal.exit_status(), complaint(&refusal)),
        page if written.is_ok() => written = printer.write(&mut console.out, page),
        _ => {}
    })?;
    written?;
    let has_failed = console.has_failed();
    Ok(printer.finish(&mut console.out, has_failed)?)
}

fn complaint(refusal: &Refusal) -> String {
    match refusal.is(Code::UnknownQueue) {
        true => format!("Unknown queue destination {}", refusal.target),
        false => format!("{refusal} {}", refusal.target),
    }
}

enum Form {
    Table(Layout),
    Full { zone: TimeZone, is_folded: bool },
    Xml,
}

struct Printer {
    form: Form,
    has_begun: bool,
}

impl Printer {
    fn new(options: &Options) -> Self {
        let form = match options.layout() {
            Some(layout) => Form::Table(layout),
            None if options.xml => Form::Xml,
            None => Form::Full { zone: TimeZone::system(), is_folded: !options.one_line },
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
            (reply::Kind::Statuses(page), Form::Full { zone, is_folded }) => {
                page.statuses.into_iter().try_for_each(|mut job| {
                    text::show_dates::<JobAttribute>(&mut job, zone);
                    full::write(out, "Job Id", &job, *is_folded)
                })
            }
            (reply::Kind::Statuses(page), Form::Xml) => page.statuses.iter().try_for_each(|job| {
                self.begin(out, &job.name)?;
                xml::write(out, "Job", "Job_Id", job)
            }),
            _ => Ok(()),
        }
    }

    /// No jobs at all make an empty document, but only unknown ones make none.
    fn finish(&mut self, out: &mut impl Write, has_failed: bool) -> io::Result<()> {
        if matches!(self.form, Form::Xml) && (self.has_begun || !has_failed) {
            self.begin(out, "")?;
            out.write_all(xml::CLOSING)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use torsion_proto::wire::batch::Statuses;

    use super::*;
    use crate::commands::shared::fixtures::{printed, status};

    fn listing(form: Form, ids: &[&str], has_failed: bool) -> String {
        let mut printer = Printer { form, has_begun: false };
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
