//! All that Torque's server and Maui had. It is read whole before any of it is brought.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use torsion_proto::{
    JobNumber,
    attributes::ServerAttribute,
    host::{MomHome, ServerHome, files},
    wire::batch::{Import, import::Stage},
};

use super::{
    EARLIER,
    formats::xml,
    jobs::{self, Catalogue},
    maui::Maui,
    nodes::Nodes,
    report::{Report, Topic},
    settings::Dump,
    target::{Present, Target},
};

/// A part that cannot be read is missing, and in the report.
pub struct Site {
    dump: Option<Dump>,
    nodes: Option<Nodes>,
    maui: Option<Maui>,
    catalogue: Catalogue,
    server_name: Option<String>,
    next_job_number: JobNumber,
}

impl Site {
    pub fn read(
        home: &Path,
        dump: &Path,
        maui: Option<&Path>,
        report: &mut Report,
    ) -> Result<Self> {
        let private = ServerHome::new(home).private();
        ensure!(private.is_dir(), "{} has no server_priv; on a node, use --node", home.display());
        let catalogue = Catalogue::read(&private)?;
        let dump = report.unless_in_the_way(Dump::read(dump));
        let nodes = report.unless_in_the_way(Nodes::read(&private));
        let maui = match maui.map(|home| Maui::read(home, report)) {
            Some(read) => report.unless_in_the_way(read).flatten(),
            None => {
                report.say(Topic::NotHonoured, "the scheduler's policy, since --maui is not given");
                None
            }
        };

        // Where the database is binary or damaged, the dump and the jobs tell the same.
        let database = fs::read(private.join("serverdb")).unwrap_or_default();
        let database = xml::leaves(&database, "server_db").unwrap_or_default();
        let in_dump = |attribute| dump.as_ref()?.value_of(attribute);
        let given = [
            in_dump(ServerAttribute::NextJobNumber),
            xml::text(&database, "server_db", "nextjobid"),
        ];
        let given = given.into_iter().filter_map(|number| number?.parse().ok());
        let after_last = catalogue.jobs.keys().next_back().map_or(0, |last| last.saturating_add(1));
        let name_file =
            files::read_optional(&MomHome::new(home).server_name())?.unwrap_or_default();
        let server_name = in_dump(ServerAttribute::Name)
            .or(catalogue.server_name.as_deref())
            .or(xml::text(&database, "attributes", "server_name"))
            .or(name_file
                .trim()
                .split([',', ':', '\r', '\n'])
                .next()
                .filter(|name| !name.is_empty()))
            .map(|name| name.split(':').next().unwrap_or(name).to_owned());
        let next_job_number = given.fold(after_last, JobNumber::max);
        Ok(Self { dump, nodes, maui, catalogue, server_name, next_job_number })
    }

    pub fn bring(&self, present: &Present, target: &mut Target, report: &mut Report) -> Result<()> {
        if present.has(Stage::Settings) {
            report.sum_up("Settings", EARLIER);
            report.sum_up("Nodes", EARLIER);
        } else {
            let former_names =
                self.server_name.iter().chain([&present.server.name]).cloned().collect();
            target.import(Import { former_names, ..Import::default() })?;
            if let Some(dump) = &self.dump {
                dump.bring(self.server_name.as_deref(), present, target, report)?;
            }
            if let Some(nodes) = &self.nodes {
                nodes.bring(present, target, report)?;
            }
            target.import(Import { stage: Some(Stage::Settings.into()), ..Import::default() })?;
        }
        if let Some(maui) = &self.maui {
            maui.bring(present, target, report)?;
        }
        jobs::bring(&self.catalogue, self.next_job_number, target, report)
    }
}
