//! The attributes of one job, queue or node, read in place from the reply that brought them.

use std::borrow::Cow;

use crate::{
    attributes::{Attribute, JobAttribute},
    wire::batch::{Field, Status, Table},
};

pub struct Sheet<'a> {
    pub name: &'a str,
    /// Each of a job's variables is a line of `Variable_List`, with its name as the resource.
    pub lines: Vec<Line<'a>>,
}

pub struct Line<'a> {
    pub name: &'a str,
    pub resource: &'a str,
    pub value: Cow<'a, str>,
}

impl Line<'_> {
    pub fn is_variable(&self) -> bool {
        !self.resource.is_empty() && self.name == JobAttribute::Variables.name()
    }
}

impl Sheet<'_> {
    /// Makes one line of all the variables, as Torque shows them.
    pub fn join_variables(&mut self) {
        let Some(first) = self.lines.iter().position(Line::is_variable) else { return };
        let count = self.lines[first..].iter().take_while(|line| line.is_variable()).count();
        let (name, mut list) = (self.lines[first].name, String::with_capacity(64 * count));
        for line in &self.lines[first..first + count] {
            list_variable(&mut list, line.resource, &line.value);
        }
        self.lines.splice(first..first + count, [Line { name, resource: "", value: list.into() }]);
    }
}

/// Adds `NAME=value` to a list; as in Torque, a backslash guards a comma in either.
pub fn list_variable(list: &mut String, name: &str, value: &str) {
    for (sign, text) in [(if list.is_empty() { "" } else { "," }, name), ("=", value)] {
        list.push_str(sign);
        match text.contains(',') {
            true => list.push_str(&text.replace(',', "\\,")),
            false => list.push_str(text),
        }
    }
}

impl Table {
    /// The jobs in a reply of the kind `sheets`.
    pub fn sheets(&self) -> impl Iterator<Item = Sheet<'_>> {
        let (mut cells, mut usual_length) = (self.cells(), 0);
        std::iter::from_fn(move || {
            let (name, mut lines) = (cells.next()?, Vec::with_capacity(usual_length));
            while let Some(name) = cells.next().filter(|name| !name.is_empty()) {
                lines.push(Line { name, resource: cells.next()?, value: cells.next()?.into() });
            }
            usual_length = lines.len();
            Some(Sheet { name, lines })
        })
    }
}

impl<'a> From<&'a Status> for Sheet<'a> {
    fn from(status: &'a Status) -> Self {
        let line = |Field { name, resource, value }: &'a Field| Line {
            name,
            resource,
            value: value.into(),
        };
        Self { name: &status.name, lines: status.fields.iter().map(line).collect() }
    }
}

impl From<Sheet<'_>> for Status {
    fn from(sheet: Sheet) -> Self {
        let field = |Line { name, resource, value }: Line| Field {
            name: name.into(),
            resource: resource.into(),
            value: value.into(),
        };
        let fields = sheet.lines.into_iter().map(field).collect();
        Self { name: sheet.name.into(), fields, variables: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_joined_in_their_place() {
        let mut table = Table::default();
        let cells = "1.s|queue||day|Variable_List|A|1,2|Variable_List|B||euser||ann||2.s|";
        cells.split('|').for_each(|cell| table.push(cell));
        let joined = |mut sheet: Sheet| {
            sheet.join_variables();
            Status::from(sheet)
        };
        let [one, two] = &table.sheets().map(joined).collect::<Vec<_>>()[..] else { panic!() };
        let values: Vec<_> = one.fields.iter().map(|field| &field.value).collect();
        assert_eq!(values, ["day", "A=1\\,2,B=", "ann"]);
        assert_eq!((two.name.as_str(), two.fields.len()), ("2.s", 0));
    }
}
