//! The grammar of one qmgr statement: `VERB OBJECT [NAMES] [ATTRIBUTES]`.

use torsion_proto::wire::batch::{Object, Setting, manage, setting::Operation};

use super::statements::is_report;
use crate::commands::shared::{
    attributes::definition,
    typography::{RETYPE_DASH, is_curly_quote, is_typographic_dash},
};

#[derive(Debug, PartialEq)]
pub enum Command {
    Help(Option<Object>),
    Nothing,
    Quit,
    Order(Order),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verb {
    Active,
    Create,
    Delete,
    Set,
    Unset,
    List,
    Print,
}

impl Verb {
    /// What the server is asked to do; None for a verb that changes nothing there.
    pub fn change(self) -> Option<manage::Verb> {
        match self {
            Self::Create => Some(manage::Verb::Create),
            Self::Delete => Some(manage::Verb::Delete),
            Self::Set | Self::Unset => Some(manage::Verb::Set),
            Self::Active | Self::List | Self::Print => None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Order {
    pub verb: Verb,
    pub object: Object,
    pub names: Vec<String>,
    /// What to change; for `list` and `print`, what to show.
    pub settings: Vec<Setting>,
}

const VERBS: [(&str, Verb); 7] = [
    ("active", Verb::Active),
    ("create", Verb::Create),
    ("delete", Verb::Delete),
    ("set", Verb::Set),
    ("unset", Verb::Unset),
    ("list", Verb::List),
    ("print", Verb::Print),
];
const OBJECTS: [(&str, Object); 3] =
    [("servers", Object::Server), ("queues", Object::Queue), ("nodes", Object::Node)];
const OPERATORS: [(&str, Operation); 3] =
    [("=", Operation::Set), ("+=", Operation::Add), ("-=", Operation::Remove)];

/// An error is the whole message, which may point into the statement.
pub fn parse(statement: &str) -> Result<Command, String> {
    // Torque's qmgr starts its output with this when it reads a pipe, so saved settings have it.
    if statement.starts_with("Max open servers:") || is_report(statement) {
        return Ok(Command::Nothing);
    }
    let mut reader = Reader { statement, rest: statement };
    let word = reader.take(|c| !c.is_whitespace());
    let kind = reader.take(|c| !c.is_whitespace());
    let object = expand(kind, OBJECTS);
    let Some(verb) = expand(word, VERBS) else {
        let others = [
            ("help", Command::Help(object)),
            ("?", Command::Help(object)),
            ("quit", Command::Quit),
            ("exit", Command::Quit),
        ];
        return expand(word, others).ok_or_else(|| {
            let advice = advice(word, VERBS.map(|(name, _)| name));
            format!("Illegal operation: {word}{advice}\nTry 'help' if you are having trouble.")
        });
    };
    let object = match (verb, object) {
        (Verb::Create | Verb::Delete, Some(Object::Server)) => {
            return Err(reader.error("only queues and nodes are created and deleted"));
        }
        (_, Some(object)) => object,
        (_, None) => {
            let advice = advice(kind, ["server", "queue", "node"]);
            return Err(reader.error(&format!("server, queue or node expected{advice}")));
        }
    };
    let names = if reader.is_at_names(verb, object) { reader.names()? } else { Vec::new() };
    if names.is_empty() && verb == Verb::Create {
        return Err(reader.error("name required for operation"));
    }
    let mut settings = Vec::new();
    while !reader.is_done() {
        settings.push(match verb {
            Verb::Delete | Verb::Active => {
                return Err(reader.error("only names may follow, joined by commas"));
            }
            Verb::Create | Verb::Set => reader.assignment(object)?,
            _ => {
                let name = reader.attribute();
                reader.known(object, name)?.with(Operation::Unset)
            }
        });
        reader.skip(",");
    }
    if settings.is_empty() && matches!(verb, Verb::Set | Verb::Unset) {
        return Err(reader.error("attribute required for operation"));
    }
    Ok(Command::Order(Order { verb, object, names, settings }))
}

/// The meaning of a word or of its beginning.
fn expand<T>(word: &str, meanings: impl IntoIterator<Item = (&'static str, T)>) -> Option<T> {
    let word = word.to_ascii_lowercase();
    let found = meanings.into_iter().find(|(full, _)| !word.is_empty() && full.starts_with(&word));
    found.map(|(_, meaning)| meaning)
}

fn advice<const N: usize>(word: &str, known: [&str; N]) -> String {
    torsion_proto::spelling::advice(&word.to_ascii_lowercase(), known)
}

fn is_in_item(c: char) -> bool {
    !c.is_whitespace() && c != ','
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    statement: &'a str,
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn is_done(&self) -> bool {
        self.rest.trim_start().is_empty()
    }

    fn take(&mut self, mut belongs: impl FnMut(char) -> bool) -> &'a str {
        let rest = self.rest.trim_start();
        let taken;
        (taken, self.rest) = rest.split_at(rest.find(|c| !belongs(c)).unwrap_or(rest.len()));
        taken
    }

    /// A resource's name may have a hyphen, but not the one of `-=`.
    fn attribute(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let word = self.take(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-'));
        let word = word.strip_suffix('-').unwrap_or(word);
        self.rest = &rest[word.len()..];
        word
    }

    fn skip(&mut self, sign: &str) -> bool {
        self.rest.trim_start().strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn operator(&mut self) -> Option<Operation> {
        OPERATORS.into_iter().find(|(sign, _)| self.skip(sign)).map(|(_, operation)| operation)
    }

    fn is_at_assignment(mut self) -> bool {
        !self.attribute().is_empty() && self.operator().is_some()
    }

    /// Names are optional, so a word that can be an attribute is one, unless attributes follow it.
    fn is_at_names(mut self, verb: Verb, object: Object) -> bool {
        if self.is_done() || self.is_at_assignment() {
            return false;
        }
        let word = Setting::new(self.take(is_in_item), "").name;
        // `priority` is a likely name for a queue, and the attribute is `Priority`.
        let is_attribute = definition(object, &word)
            .is_ok_and(|known| object == Object::Server || known.name == word);
        match verb {
            Verb::Active | Verb::Create | Verb::Delete => true,
            Verb::Unset if self.is_done() => false,
            Verb::Set => object != Object::Server || !(is_attribute || self.is_done()),
            _ => !is_attribute || !(object == Object::Server || self.is_done() || self.skip(",")),
        }
    }

    fn names(&mut self) -> Result<Vec<String>, String> {
        let mut names = Vec::new();
        while names.is_empty() || self.skip(",") {
            let mut is_in_range = false;
            let name = self.take(|c| {
                is_in_range = c == '[' || (is_in_range && c != ']');
                is_in_item(c) || (is_in_range && c == ',')
            });
            match name {
                "" => return Err(self.error("name expected")),
                name => names.push(name.into()),
            }
        }
        Ok(names)
    }

    fn known(&self, object: Object, name: &str) -> Result<Setting, String> {
        let setting = Setting::new(name, "");
        match definition(object, &setting.name) {
            Ok(definition) => Ok(Setting { name: definition.name.into(), ..setting }),
            Err(_) if name.is_empty() => Err(self.error("attribute expected")),
            Err(unknown) if unknown.detail.is_empty() => Err(self.error("cannot locate attribute")),
            Err(unknown) => {
                Err(self.error(&format!("cannot locate attribute; {}", unknown.detail)))
            }
        }
    }

    fn assignment(&mut self, object: Object) -> Result<Setting, String> {
        let name = self.attribute();
        let operation = self.operator().ok_or_else(|| {
            self.error("ATTRIBUTE = VALUE expected; a value that has spaces needs quotes")
        })?;
        let mut setting = self.known(object, name)?.with(operation);
        setting.value = self.item()?;
        // A comma starts either the next assignment or the list's next item.
        let mut ahead = *self;
        while ahead.skip(",") && !ahead.is_done() && !ahead.is_at_assignment() {
            setting.value.extend([",", &ahead.item()?]);
            *self = ahead;
        }
        Ok(setting)
    }

    /// As in a shell, quoted and bare parts with no space between them make one.
    fn item(&mut self) -> Result<String, String> {
        self.rest = self.rest.trim_start();
        if !self.rest.starts_with(is_in_item) {
            return Err(self.error("value expected"));
        }
        let mut item = String::new();
        while let Some(first) = self.rest.chars().next().filter(|&c| is_in_item(c)) {
            if matches!(first, '"' | '\'') {
                let quoted = self.rest[1..].split_once(first);
                let (inside, rest) =
                    quoted.ok_or_else(|| self.error("this quote is not closed"))?;
                item.push_str(inside);
                self.rest = rest;
            } else {
                item.push_str(self.take(|c| is_in_item(c) && !matches!(c, '"' | '\'')));
            }
        }
        Ok(item)
    }

    fn error(&self, what: &str) -> String {
        let column = self.statement.chars().count() - self.rest.chars().count();
        let is_typographic = |c| is_typographic_dash(c) || is_curly_quote(c);
        let what = match self.statement.chars().find(|&c| is_typographic(c)) {
            Some(c) if is_typographic_dash(c) => {
                &format!("{c} is a typographic dash; {RETYPE_DASH}")
            }
            Some(c) => &format!("{c} is a typographic quote; retype it as a plain one (\")"),
            None => what,
        };
        format!("Syntax error - {what}\n{}\n{}^", self.statement, " ".repeat(column))
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn order(statement: &str) -> Order {
        let Ok(Command::Order(order)) = parse(statement) else { panic!("{statement}") };
        order
    }

    #[test]
    fn lists_of_names_items_and_assignments() {
        let expected = Order {
            verb: Verb::Set,
            object: Object::Queue,
            names: vec!["P1-2".into(), "b.q".into()],
            settings: vec![
                Setting::new("acl_users", "ann,bob").with(Operation::Add),
                Setting::new("resources_default.nodes", "1:ppn=2"),
                Setting::new("Priority", "-5").with(Operation::Remove),
            ],
        };
        let statement =
            "s q P1-2, b.q acl_users+=ann,'bob', resources_default.nodes = 1:ppn=2 priority-=-5";
        assert_eq!(order(statement), expected);
    }

    #[test]
    fn the_servers_name_is_optional() {
        assert_eq!(order("list server hub").names, ["hub"]);
        assert_eq!(order("set server hub comment=''").names, ["hub"]);
        let unset = Setting::new("resources_max.mem", "").with(Operation::Unset);
        assert_eq!(order("u s resources_max.mem").settings, [unset]);
        assert_eq!(parse("q"), Ok(Command::Quit));
    }

    #[test]
    fn queues_and_nodes_may_be_left_to_active() {
        assert_eq!(order("a n n[1,3-4],x").names, ["n[1,3-4]", "x"]);
        for unnamed in ["s q enabled=t", "u q priority", "l q max_running, enabled", "d q"] {
            assert!(order(unnamed).names.is_empty(), "{unnamed}");
        }
        for named in ["l q priority", "d q enabled", "u q enabled enabled", "l q enabled started"] {
            assert_eq!(order(named).names.len(), 1, "{named}");
        }
        assert_eq!(order("s s resources_max.a-b-=1").settings[0].resource, "a-b");
    }

    #[test]
    fn mistakes_come_with_advice() {
        for (statement, advice) in [
            ("craete queue a", "did you mean create?"),
            ("list qeueu", "did you mean queue?"),
            ("s q a acl_users –= b", "typographic dash"),
            ("s s comment = “a b”", "typographic quote"),
        ] {
            assert!(parse(statement).unwrap_err().contains(advice), "{statement}");
        }
    }

    #[test]
    fn errors_point_at_their_place() {
        let message = "Syntax error - cannot locate attribute\ns s zzz=1\n        ^";
        assert_eq!(parse("s s zzz=1").unwrap_err(), message);
        let message = "Syntax error - attribute required for operation\ns s\n   ^";
        assert_eq!(parse("s s").unwrap_err(), message);
        for bad in [
            "x",
            "s",
            "c s",
            "c q",
            "d q a b",
            "s s comment=a b",
            "s s comment='a",
            "l q a é",
            "l q ,",
        ] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
