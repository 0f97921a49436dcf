//! Lines into statements, and statements into attributes.

use std::sync::LazyLock;

use regex_lite::Regex;

/// `NAME[index] value`, as a line or as an attribute within one.
#[derive(Debug, Clone)]
pub(super) struct Statement {
    pub line: usize,
    /// In capitals.
    pub name: String,
    pub index: Option<String>,
    pub value: String,
}

impl Statement {
    fn new(line: usize, name: &str, index: Option<&str>, value: &str) -> Self {
        let name = name.to_uppercase();
        // A queue, account or QOS may well be called `default`; a user, group or node will not.
        let is_keyword = |index: &str| {
            matches!(name.as_str(), "USERCFG" | "GROUPCFG" | "NODECFG")
                && (index.eq_ignore_ascii_case("DEFAULT")
                    || (name == "NODECFG" && index.eq_ignore_ascii_case("GLOBAL")))
        };
        // Maui's `showconfig` writes [0] after a setting for the whole cluster.
        let takes_number =
            name.ends_with("CFG") || ["RESERVATIONDEPTH", "RESERVATIONQOSLIST"].contains(&&*name);
        let index = index.map(str::trim).filter(|&index| index != "0" || takes_number);
        let index = index.map(|i| if is_keyword(i) { i.to_uppercase() } else { i.into() });
        let value = value.trim().trim_matches(['"', '\'']).into();
        Self { line, name, index, value }
    }

    pub fn subject(&self) -> String {
        self.index.as_ref().map_or(self.name.clone(), |index| format!("{}[{index}]", self.name))
    }
}

pub(super) fn statements(text: &str) -> Vec<Statement> {
    let mut statements = Vec::new();
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let uncommented = text.split(['\n', '\r']).map(|line| line.split('#').next().unwrap_or(""));
    let mut lines = (1..).zip(uncommented.map(str::trim));
    while let Some((number, line)) = lines.next() {
        let mut line = line.replace(char::is_whitespace, " ");
        while line.ends_with('\\') {
            line.pop();
            line.extend([" ", lines.next().map_or("", |(_, more)| more)]);
        }
        if line.is_empty() {
            continue;
        }
        let (name, rest) = line.split_at(line.find([' ', '[', '=']).unwrap_or(line.len()));
        let indexed = rest.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']'));
        let indexed =
            indexed.filter(|_| rest.starts_with('[') || name.to_uppercase().ends_with("CFG"));
        let (index, value) = indexed.map_or((None, rest), |(index, value)| (Some(index), value));
        let value = value.trim_start();
        statements.push(Statement::new(
            number,
            name,
            index,
            value.strip_prefix('=').unwrap_or(value),
        ));
    }
    statements
}

/// `MAXJOB=4,8 MAXPROC[USER] = 16`. A value runs up to the next name, so it may hold spaces.
pub(super) fn attributes(text: &str) -> Result<Vec<Statement>, String> {
    static NAME: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?:^|\s)([A-Za-z][\w.]*)(?:\[([^\]=]*)\])?\s*=").ok());
    let names: Vec<_> = NAME.iter().flat_map(|name| name.captures_iter(text)).collect();
    let spans: Vec<_> = names.iter().filter_map(|name| Some(name.get(0)?.range())).collect();
    let stray = text[..spans.first().map_or(text.len(), |span| span.start)].trim();
    if !stray.is_empty() {
        return Err(format!("{stray:?} is not of the form NAME=VALUE"));
    }
    let ends = spans.iter().skip(1).map(|span| span.start).chain([text.len()]);
    let attributes = names.iter().zip(&spans).zip(ends).map(|((name, span), end)| {
        Statement::new(0, &name[1], name.get(2).map(|index| index.as_str()), &text[span.end..end])
    });
    Ok(attributes.collect())
}
