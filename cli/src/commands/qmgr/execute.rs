//! Sends one order to the server, for each name in it.

use std::{collections::HashMap, io::Write};

use jiff::tz::TimeZone;
use torsion_client::{Client, Error};
use torsion_proto::{
    Refusal,
    wire::batch::{Field, Object, Status, manage},
};

use super::{
    FAILED, show,
    syntax::{Order, Verb},
};
use crate::commands::shared::{
    console::{Console, Outcome},
    json, server,
};

pub struct Session {
    pub client: Client,
    pub is_json: bool,
    /// What an order that names nothing is about.
    pub active: HashMap<Object, Vec<String>>,
    /// Where the order stands in the input, as the end of a message.
    pub place: String,
}

impl Session {
    pub fn carry_out(&mut self, order: &Order, console: &mut Console) -> Outcome {
        let names = match order.names.is_empty() {
            true => self.active.get(&order.object).cloned().unwrap_or_default(),
            false => order.names.clone(),
        };
        match order.verb.change() {
            Some(verb) => self.change(verb, order, &names, console),
            None if order.verb == Verb::Active => self.activate(order, &names, console),
            None => self.show(order, &names, console),
        }
    }

    fn change(
        &mut self,
        verb: manage::Verb,
        order: &Order,
        names: &[String],
        console: &mut Console,
    ) -> Outcome {
        if names.is_empty() && order.object != Object::Server {
            let kinds = format!("{}s", show::kind(order.object));
            let message = format!("No Active {kinds}, nothing done.{}", self.place);
            console.fail_verbatim(FAILED, message);
            return Ok(());
        }
        let mut all = Vec::new();
        for typed in server::or_all(names) {
            let found = server::names(&mut self.client, order.object, typed);
            all.extend(self.unless_refused(found, typed, console)?.unwrap_or_default());
        }
        let done = server::manage(&mut self.client, verb, order.object, &all, &order.settings)?;
        done.notices.iter().for_each(|text| console.notice(text));
        done.refusals.iter().for_each(|refusal| self.complain(refusal, &refusal.target, console));
        Ok(())
    }

    /// Names that do not exist leave none active, so that no later order hits the earlier ones.
    fn activate(&mut self, order: &Order, names: &[String], console: &mut Console) -> Outcome {
        if order.names.is_empty() {
            writeln!(console.out, "Active {}s:", show::kind(order.object).to_lowercase())?;
            return Ok(names.iter().try_for_each(|name| writeln!(console.out, "\t{name}"))?);
        }
        self.active.remove(&order.object);
        for typed in names {
            let found = server::describe(&mut self.client, order.object, typed);
            if self.unless_refused(found, typed, console)?.is_none() {
                return Ok(());
            }
        }
        self.active.insert(order.object, names.into());
        Ok(())
    }

    fn show(&mut self, order: &Order, names: &[String], console: &mut Console) -> Outcome {
        let mut found: Vec<Status> = Vec::new();
        for typed in server::or_all(names) {
            let described = server::describe(&mut self.client, order.object, typed);
            found.extend(self.unless_refused(described, typed, console)?.unwrap_or_default());
        }
        if !order.settings.is_empty() {
            found.iter_mut().for_each(|one| one.fields.retain(|field| is_wanted(order, field)));
        }
        let out = &mut console.out;
        if self.is_json {
            json::write(out, order.object, &found)?;
        } else if order.verb == Verb::List {
            let zone = TimeZone::system();
            found.into_iter().try_for_each(|one| show::list(out, order.object, one, &zone))?;
        } else if !found.is_empty() {
            if order.object == Object::Server && order.settings.is_empty() {
                show::print(out, Object::Queue, &self.client.describe(Object::Queue, "")?)?;
            }
            show::print(out, order.object, &found)?;
        }
        Ok(())
    }

    fn complain(&self, refusal: &Refusal, name: &str, console: &mut Console) {
        let message = format!("qmgr obj={name} svr=default: {refusal}{}", self.place);
        console.fail_verbatim(FAILED, message);
    }

    fn unless_refused<T>(
        &self,
        answer: Result<T, Error>,
        name: &str,
        console: &mut Console,
    ) -> Outcome<Option<T>> {
        match answer {
            Err(Error::Refused(refusal)) => {
                self.complain(&refusal, name, console);
                Ok(None)
            }
            answer => Ok(Some(answer?)),
        }
    }
}

fn is_wanted(order: &Order, field: &Field) -> bool {
    order.settings.iter().any(|wanted| {
        wanted.name == field.name
            && (wanted.resource.is_empty() || wanted.resource.eq_ignore_ascii_case(&field.resource))
    })
}
