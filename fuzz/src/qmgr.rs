//! qmgr's language, both ways, and what the server makes of the settings.

use std::iter;

use torsion::pure::{
    show, statements,
    syntax::{self, Command, Order},
};
use torsion_proto::{
    attributes::Kind,
    wire::batch::{Field, Manage, Object, Status, change},
};

use crate::server::Server;

pub fn run(input: &[u8]) {
    let mut server = None;
    for Order { verb, object, names, settings } in orders(input) {
        settings.iter().for_each(|setting| is_printed_as_it_is(&setting.value));
        let Some(verb) = verb.change() else { continue };
        let name = names.into_iter().next().unwrap_or_default();
        let manage = Manage { verb: verb.into(), object: object.into(), name, settings };
        server.get_or_insert_with(Server::new).change("root", change::Kind::Manage(manage));
    }
    let Some(mut server) = server else { return };
    server.commit();
    // A job puts access lists, defaults, limits and the formats of mail to use.
    if let Some(done) = server.submit_one() {
        server.delete(done.job_id);
    }
    server.commit();
}

fn orders(mut input: &[u8]) -> Vec<Order> {
    let statements = iter::from_fn(|| statements::read(&mut input, &mut 0).unwrap()).flatten();
    let order = |statement: String| match syntax::parse(&statement) {
        Ok(Command::Order(order)) => Some(order),
        Ok(_) => None,
        Err(message) => {
            assert!(message.lines().count() <= 3, "more than cause, statement and caret");
            None
        }
    };
    statements.filter_map(order).collect()
}

/// The output of `print server` is how sites keep their settings.
fn is_printed_as_it_is(value: &str) {
    if Kind::Text.parse(value).is_err() {
        return;
    }
    let field = Field { name: "comment".into(), value: value.into(), ..Field::default() };
    let (status, mut printed) = (Status { fields: vec![field], ..Status::default() }, Vec::new());
    show::print(&mut printed, Object::Server, &[status]).unwrap();
    let settings = orders(&printed).into_iter().flat_map(|order| order.settings);
    assert_eq!(Vec::from_iter(settings.map(|setting| setting.value)), [value]);
}
