//! Brings the unfinished jobs, many to a request.

mod assembly;
mod catalogue;
mod depend;
mod member;

use std::mem;

use anyhow::Result;
pub use catalogue::Catalogue;
use torsion_proto::{
    JobId, JobName, JobNumber, frame, limits,
    wire::batch::{Import, import, imported::Fate},
};

use self::depend::Resolver;
use super::{
    report::{Report, Topic},
    target::Target,
};
use crate::commands::shared::text::counted;

/// So that the server answers others in between.
const JOBS_AT_ONCE: usize = 500;
/// Of a request less its scripts, with room for what wraps the jobs.
const REQUEST_BYTES: usize = limits::REQUEST_BYTES - (64 << 10);

#[derive(Default)]
struct Lot {
    names: Vec<JobName>,
    jobs: Vec<import::Job>,
    scripts: Vec<u8>,
    bytes: usize,
}

struct Carrier<'a> {
    target: &'a mut Target,
    report: &'a mut Report,
    lot: Lot,
    brought: usize,
    earlier: usize,
}

pub fn bring(
    catalogue: &Catalogue,
    next_job_number: JobNumber,
    target: &mut Target,
    report: &mut Report,
) -> Result<()> {
    // First, so that a job that needs a new number gets one that Torque has not used.
    target.import(Import { next_job_number, ..Import::default() })?;
    for path in &catalogue.strays {
        report.about_job(Topic::LeftBehind, path.display(), "its id is not a number");
    }
    let mut carrier = Carrier { target, report, lot: Lot::default(), brought: 0, earlier: 0 };
    let mut resolver = Resolver::new(catalogue);
    for (number, listing) in
        catalogue.order().iter().filter_map(|it| catalogue.jobs.get_key_value(it))
    {
        let number = *number;
        let id = |index| JobId { number, index: listing.is_array.then_some(index) };
        let name = if listing.is_array { JobName::Array(number) } else { id(0).into() };
        if let Some(fault) = &listing.fault {
            carrier.report.about_job(Topic::LeftBehind, name, fault);
            continue;
        }
        for (&index, member) in &listing.members {
            if let Some(objection) = member.objection {
                carrier.report.about_job(Topic::LeftBehind, id(index), objection);
            }
        }
        if !listing.coming().is_empty() {
            match assembly::assemble(number, listing, catalogue, &mut resolver) {
                Ok((job, script)) => carrier.add(name, job, script)?,
                Err(why) => carrier.report.about_job(Topic::LeftBehind, name, format!("{why:#}")),
            }
        }
    }
    carrier.send()?;
    let Carrier { brought, earlier, .. } = carrier;
    let (left, brought) = (report.count(Topic::LeftBehind), counted(brought, "job"));
    report.sum_up(
        "Jobs",
        format!(
            "{brought}, besides {earlier} brought earlier and {left} left behind; \
             numbers go on from {next_job_number}"
        ),
    );
    Ok(())
}

impl Carrier<'_> {
    fn add(&mut self, name: JobName, job: import::Job, script: Vec<u8>) -> Result<()> {
        let bytes = frame::encode(&job).len();
        if bytes > REQUEST_BYTES {
            let why = format!("its attributes and variables have more than {REQUEST_BYTES} bytes");
            self.report.about_job(Topic::LeftBehind, name, why);
            return Ok(());
        }
        if self.lot.jobs.len() == JOBS_AT_ONCE
            || self.lot.bytes + bytes > REQUEST_BYTES
            || self.lot.scripts.len() + script.len() > limits::SCRIPT_BYTES
        {
            self.send()?;
        }
        self.lot.names.push(name);
        self.lot.jobs.push(job);
        self.lot.scripts.extend(script);
        self.lot.bytes += bytes;
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        let Lot { names, jobs, scripts, .. } = mem::take(&mut self.lot);
        let imported =
            self.target.import(Import { jobs, scripts: scripts.into(), ..Import::default() })?;
        for (name, arrival) in names.into_iter().zip(imported.arrivals) {
            let mut say = |topic, what: &str| self.report.about_job(topic, name, what);
            match (arrival.fate(), arrival.job_id.as_str()) {
                (Fate::Earlier, _) => {
                    self.earlier += 1;
                    continue;
                }
                (Fate::Refused, _) => {
                    say(Topic::LeftBehind, &arrival.why);
                    continue;
                }
                (Fate::Renumbered, "") => say(Topic::Renumbered, "another job here has its number"),
                (Fate::Renumbered, id) => say(Topic::Renumbered, &format!("it is now {id}")),
                (Fate::Brought, _) => {}
            }
            self.brought += 1;
            arrival.doubts.iter().for_each(|why| say(Topic::Held, why));
            if !arrival.why.is_empty() {
                say(Topic::Stuck, &arrival.why);
            }
        }
        Ok(())
    }
}
