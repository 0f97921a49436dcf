//! Sends one order to the server, once for each name in it.

use jiff::tz::TimeZone;
use torsion_proto::wire::batch::{Field, Manage, Object, Status, change, manage};

use super::{
    FAILED, show,
    syntax::{Order, Verb},
};
use crate::commands::shared::{
    console::{Console, Outcome},
    server,
};
use torsion_client::{Client, Error};

pub fn carry_out(order: &Order, client: &mut Client, console: &mut Console) -> Outcome {
    let mut found = Vec::new();
    for name in server::or_all(&order.names) {
        match ask(order, name, client, console) {
            Ok(statuses) => found.extend(statuses),
            Err(Error::Refused(refusal)) => {
                console
                    .fail_verbatim(FAILED, format_args!("qmgr obj={name} svr=default: {refusal}"));
            }
            Err(error) => return Err(error.into()),
        }
    }
    if found.is_empty() {
        return Ok(());
    }
    if !order.settings.is_empty() {
        found.iter_mut().for_each(|status| status.fields.retain(|field| is_wanted(order, field)));
    }
    let out = &mut console.out;
    if order.verb == Verb::List {
        let zone = TimeZone::system();
        return Ok(found
            .into_iter()
            .try_for_each(|one| show::list(out, order.object, one, &zone))?);
    }
    if order.object == Object::Server && order.settings.is_empty() {
        show::print(out, Object::Queue, &client.describe(Object::Queue, "")?)?;
    }
    Ok(show::print(out, order.object, &found)?)
}

/// Returns what there is to show, which after a change is nothing.
fn ask(
    order: &Order,
    name: &str,
    client: &mut Client,
    console: &mut Console,
) -> Result<Vec<Status>, Error> {
    let name = server::resolve(client, order.object, name)?;
    let verb = match order.verb {
        Verb::List | Verb::Print => return client.describe(order.object, name),
        Verb::Create => manage::Verb::Create,
        Verb::Delete => manage::Verb::Delete,
        Verb::Set | Verb::Unset => manage::Verb::Set,
    };
    let done = client.change(change::Kind::Manage(Manage {
        verb: verb.into(),
        object: order.object.into(),
        name: name.into(),
        settings: order.settings.clone(),
    }))?;
    done.notices.iter().for_each(|notice| console.notice(notice));
    Ok(Vec::new())
}

fn is_wanted(order: &Order, field: &Field) -> bool {
    order.settings.iter().any(|wanted| {
        wanted.name == field.name
            && (wanted.resource.is_empty() || wanted.resource.eq_ignore_ascii_case(&field.resource))
    })
}
