//! The server's and the queues' settings, from what `qmgr -c 'print server'` printed.

use std::{collections::BTreeSet, fs::File, io::BufReader, path::Path};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use torsion_proto::{
    attributes::{Access, Attribute, NO_EFFECT, QueueAttribute, ServerAttribute as S},
    wire::batch::{Object, Setting, Status, manage::Verb, setting::Operation},
};

use super::{
    report::{Report, Topic},
    target::{Present, Target},
};
use crate::commands::{
    qmgr::{
        statements,
        syntax::{self, Command, Order},
    },
    shared::{attributes::definition, text::counted},
};

/// What `torsion setup` makes where there is no queue.
const FIRST_QUEUE: &str = "batch";

pub struct Dump {
    /// Each with its place in the file. One that cannot be read is its complaint.
    orders: Vec<(String, Result<Order, String>)>,
}

impl Dump {
    pub fn read(path: &Path) -> Result<Self> {
        let unreadable = || format!("cannot read {}", path.display());
        let mut input = BufReader::new(File::open(path).with_context(unreadable)?);
        let (mut orders, mut line) = (Vec::new(), 0);
        while let Some(statements) =
            statements::read(&mut input, &mut line).with_context(unreadable)?
        {
            for statement in statements {
                let order = match syntax::parse(&statement) {
                    Ok(Command::Order(order)) => Ok(order),
                    Ok(_) => continue,
                    Err(why) => {
                        Err(format!("{statement:.200}: {}", why.lines().next().unwrap_or("")))
                    }
                };
                orders.push((format!("{}:{line}", path.display()), order));
            }
        }
        let dump = Self { orders };
        let why = "is not what qmgr -c 'print server' prints";
        ensure!(dump.orders().next().is_some(), "{} {why}", path.display());
        Ok(dump)
    }

    fn orders(&self) -> impl Iterator<Item = &Order> {
        self.orders.iter().filter_map(|(_, order)| order.as_ref().ok())
    }

    pub fn value_of(&self, attribute: S) -> Option<&str> {
        let orders = self.orders().filter(|order| order.object == Object::Server);
        let settings = orders.flat_map(|order| &order.settings);
        Some(&settings.filter(|setting| setting.name == attribute.name()).last()?.value)
    }

    fn queues(&self) -> impl Iterator<Item = &String> {
        let is_new_queue =
            |it: &&Order| (it.verb, it.object) == (syntax::Verb::Create, Object::Queue);
        self.orders().filter(is_new_queue).flat_map(|order| &order.names).unique()
    }

    /// It can be repeated. Scheduling stays off, so that no job starts before all of the site is here.
    pub fn bring(
        &self,
        server_name: Option<&str>,
        present: &Present,
        target: &mut Target,
        report: &mut Report,
    ) -> Result<()> {
        set_server(target, Setting::new(S::Scheduling.name(), "false"))?;
        // Set-up gives these, and a dump says nothing of what is unset.
        for given in [S::QueryOtherJobs, S::DefaultQueue] {
            set_server(target, Setting::new(given.name(), "").with(Operation::Unset))?;
        }
        self.clear_the_way(present, target, report)?;
        let mut idle = BTreeSet::new();
        for (place, order) in &self.orders {
            let refusals = match order {
                Ok(order) => {
                    let is_idle = |name: &&String| {
                        definition(order.object, name).is_ok_and(|it| it.description == NO_EFFECT)
                    };
                    idle.extend(order.settings.iter().map(|setting| &setting.name).filter(is_idle));
                    carry_out(order, present, target)?
                }
                Err(why) => vec![why.clone()],
            };
            for why in refusals {
                report.say(Topic::NotHonoured, format_args!("{place}: {why}"));
            }
        }
        if !idle.is_empty() {
            report.say(Topic::NoEffect, format_args!("qmgr: {}", idle.iter().format(", ")));
        }
        let mut summary = counted(self.queues().count(), "queue") + " and the server's settings";
        if let Some(name) = server_name {
            // A rehearsal has none of the jobs that keep the name from changing.
            let is_in_use = present.server.name != name && has_unfinished_jobs(&present.server);
            match !is_in_use && set_server(target, Setting::new(S::Name.name(), name))? {
                true => summary += &format!("; ids end in .{name}, as before"),
                false => report.say(
                    Topic::NotHonoured,
                    format_args!(
                        "the server cannot be renamed now; ids that end in .{name} work too"
                    ),
                ),
            }
        }
        report.sum_up("Settings", summary);
        Ok(())
    }

    /// So that the site's queues are as they were, and no empty queue of set-up's gets round their
    /// limits.
    fn clear_the_way(
        &self,
        present: &Present,
        target: &mut Target,
        report: &mut Report,
    ) -> Result<()> {
        let settable = QueueAttribute::ALL.iter().filter(|&&attribute| {
            attribute != QueueAttribute::Type && attribute.definition().access != Access::ReadOnly
        });
        let unset =
            settable.map(|it| Setting::new(it.name(), "").with(Operation::Unset)).collect_vec();
        for queue in &present.queues {
            let name = [queue.name.clone()];
            if self.queues().contains(&queue.name) {
                target.manage(Verb::Set, Object::Queue, &name, &unset)?;
            } else if queue.name == FIRST_QUEUE && !has_unfinished_jobs(queue) {
                target.manage(Verb::Delete, Object::Queue, &name, &[])?;
            } else {
                let name = &queue.name;
                report.say(
                    Topic::NotHonoured,
                    format_args!("queue {name} stays, though Torque has none"),
                );
            }
        }
        Ok(())
    }
}

/// Returns the complaints.
fn carry_out(order: &Order, present: &Present, target: &mut Target) -> Result<Vec<String>> {
    let mut settings = order.settings.clone();
    if order.object == Object::Server {
        settings.retain(|it| ![S::Scheduling, S::Name].iter().any(|own| own.name() == it.name));
        // Login nodes may have joined already.
        let is_replacing = |it: &&mut Setting| {
            it.name == S::SubmitHosts.name() && it.operation() == Operation::Set
        };
        settings.iter_mut().filter(is_replacing).for_each(|it| it.set_operation(Operation::Add));
    }
    let own_name = [String::new()];
    let (names, existing) = match order.object {
        Object::Server => (&own_name[..], &[][..]),
        Object::Queue => (&order.names[..], &present.queues[..]),
        Object::Node => (&order.names[..], &present.nodes[..]),
    };
    let mut refusals = Vec::new();
    for name in names {
        let verb = match order.verb {
            syntax::Verb::Create if !existing.iter().any(|it| it.name == *name) => Verb::Create,
            syntax::Verb::Create | syntax::Verb::Set | syntax::Verb::Unset => Verb::Set,
            _ => return Ok(vec!["only create, set and unset are carried out".into()]),
        };
        refusals.extend(target.manage(
            verb,
            order.object,
            std::slice::from_ref(name),
            &settings,
        )?);
    }
    Ok(refusals.iter().map(ToString::to_string).collect())
}

/// Whether it was taken.
fn set_server(target: &mut Target, setting: Setting) -> Result<bool> {
    Ok(target.manage(Verb::Set, Object::Server, &[String::new()], &[setting])?.is_empty())
}

fn has_unfinished_jobs(status: &Status) -> bool {
    let mut counts = status.get(S::StateCount.name()).unwrap_or_default().split_whitespace();
    counts.any(|count| !count.starts_with("Complete:") && !count.ends_with(":0"))
}
