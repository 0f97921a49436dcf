//! The output of `list`, for people, and of `print`, for qmgr itself.

use std::{
    borrow::Cow,
    io::{self, Write},
};

use jiff::tz::TimeZone;
use torsion_proto::{
    attributes::{Access, Attribute, Kind, NO_EFFECT, NodeAttribute, QueueAttribute},
    sheet::Sheet,
    wire::batch::{Field, Object, Status},
};

use crate::commands::shared::{
    attributes::{definition, definitions},
    text::{Calendar, full_name, printable},
};

const LINE_COLUMNS: usize = 80;
const CONTINUATION: &str = "                 ";

pub fn kind(object: Object) -> &'static str {
    match object {
        Object::Server => "Server",
        Object::Queue => "Queue",
        Object::Node => "Node",
    }
}

/// The attributes that can be set to some effect.
pub fn help(out: &mut impl Write, object: Object) -> io::Result<()> {
    definitions(object)
        .into_iter()
        .filter(|known| known.access != Access::ReadOnly && known.description != NO_EFFECT)
        .try_for_each(|known| {
            writeln!(out, "{:28} {}", known.name, known.description.replace('`', ""))
        })
}

pub fn list(
    out: &mut impl Write,
    object: Object,
    status: Status,
    zone: &TimeZone,
) -> io::Result<()> {
    let mut sheet = Sheet::from(&status);
    if object == Object::Queue {
        Calendar::new(zone.clone()).show_dates::<QueueAttribute>(&mut sheet);
    }
    writeln!(out, "{} {}", kind(object), status.name)?;
    for line in &sheet.lines {
        let name = full_name(line.name, line.resource);
        write!(out, "\t{name} = ")?;
        let mut column = 8 + name.len() + " = ".len();
        for (position, item) in printable(&line.value).split_inclusive(',').enumerate() {
            column += item.len();
            if position > 0 && column >= LINE_COLUMNS {
                write!(out, "\n{CONTINUATION}")?;
                column = CONTINUATION.len() + item.len();
            }
            out.write_all(item.as_bytes())?;
        }
        writeln!(out)?;
    }
    writeln!(out)
}

pub fn print(out: &mut impl Write, object: Object, statuses: &[Status]) -> io::Result<()> {
    let (kind, heading) = match object {
        Object::Server => ("server", "Set server attributes."),
        Object::Queue => ("queue", "Create queues and set their attributes."),
        Object::Node => ("node", "Create nodes and set their properties."),
    };
    writeln!(out, "#\n# {heading}\n#")?;
    for status in statuses {
        let mut target = kind.to_owned();
        if object != Object::Server {
            target.extend([" ", &status.name]);
            writeln!(out, "#\n# Create and define {target}\n#\ncreate {target}")?;
        }
        for field in &status.fields {
            let name = full_name(&field.name, &field.resource);
            for (position, value) in settable_values(object, field).into_iter().enumerate() {
                let operator = if position == 0 { "=" } else { "+=" };
                writeln!(out, "set {target} {name} {operator} {}", quoted(value))?;
            }
        }
    }
    Ok(())
}

fn settable_values(object: Object, field: &Field) -> Vec<&str> {
    let items = field.value.split(',');
    if object == Object::Node && field.name == NodeAttribute::State.name() {
        return items.filter(|state| *state == "offline").collect();
    }
    match definition(object, &field.name) {
        Ok(known) if known.access == Access::ReadOnly => Vec::new(),
        Ok(known) if known.kind == Kind::List => items.collect(),
        Ok(_) => vec![&field.value],
        Err(_) => Vec::new(),
    }
}

fn quoted(value: &str) -> Cow<'_, str> {
    if !value.is_empty() && !value.contains(|c: char| c.is_whitespace() || ",;#\\\"'".contains(c)) {
        return value.into();
    }
    // The language has no escapes, so a double quote stands between single ones.
    format!("\"{}\"", value.replace('"', r#""'"'""#)).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::{
        qmgr::{statements, syntax::tests::order},
        shared::fixtures::{printed, status},
    };

    #[test]
    fn print_keeps_only_what_can_be_set() {
        let fields =
            [("state", "down,offline"), ("properties", "a,b"), ("jobs", "0/1.s"), ("note", "x y")];
        assert_eq!(
            printed(|out| print(out, Object::Node, &[status("n", &fields)])),
            "#\n# Create nodes and set their properties.\n#\n#\n# Create and define node n\n#\n\
             create node n\nset node n state = offline\nset node n properties = a\n\
             set node n properties += b\nset node n note = \"x y\"\n"
        );
    }

    #[test]
    fn any_printed_value_loads_again() {
        for value in ["it's \"so\"; # really, np=1", "end\\", " ", "#"] {
            let line = format!("set server comment = {}\n", quoted(value));
            let statements = statements::read(&mut line.as_bytes(), &mut 0).unwrap().unwrap();
            assert_eq!(order(&statements[0]).settings[0].value, value);
        }
    }

    #[test]
    fn list_shows_dates_and_folds_at_commas() {
        let long = "u".repeat(40);
        let queue = status("q", &[("mtime", "0"), ("acl_users", &format!("{long},{long},v"))]);
        assert_eq!(
            printed(|out| list(out, Object::Queue, queue, &TimeZone::UTC)),
            format!(
                "Queue q\n\tmtime = Thu Jan  1 00:00:00 1970\n\tacl_users = {long},\n{:17}{long},v\n\n",
                ""
            )
        );
    }
}
