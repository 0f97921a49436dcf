//! A page's URL, which holds all that its reader has chosen, and the links that lead on from it.

use std::collections::BTreeMap;

use hyper::Uri;
use maud::{Markup, html};

pub struct Place {
    path: String,
    /// None is empty.
    choices: BTreeMap<String, String>,
}

impl Place {
    pub fn of(uri: &Uri) -> Self {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let pairs = pairs.map(|(name, value)| (name.into_owned(), value.trim().to_owned()));
        Self { path: uri.path().into(), choices: pairs.filter(|(_, v)| !v.is_empty()).collect() }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// Empty if it is not chosen.
    pub fn get(&self, name: &str) -> &str {
        self.choices.get(name).map_or("", String::as_str)
    }

    pub fn token(&self) -> &str {
        self.get("token")
    }

    pub fn link(&self, path: &str, choices: &[(&str, &str)]) -> String {
        let chosen = choices.iter().copied().filter(|(_, value)| !value.is_empty());
        form_urlencoded::Serializer::for_suffix(format!("{path}?"), path.len() + 1)
            .extend_pairs(chosen.chain([("token", self.token())]))
            .finish()
    }

    pub fn job(&self, id: &str) -> String {
        self.link("/job", &[("id", id)])
    }

    pub fn node(&self, name: &str) -> String {
        self.link("/node", &[("name", name)])
    }

    /// This page with one choice changed, and from the top of its list.
    pub fn with(&self, name: &str, value: &str) -> String {
        let left_out = [name, "from", "token"];
        let choices: Vec<_> = self.all_but(&left_out).chain([(name, value)]).collect();
        self.link(&self.path, &choices)
    }

    /// For a form, the choices that it has no field for.
    pub fn hidden_but(&self, fields: &[&str]) -> Markup {
        html! {
            @for (name, value) in self.all_but(fields) {
                input type="hidden" name=(name) value=(value);
            }
        }
    }

    fn all_but<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = (&'a str, &'a str)> {
        let all = self.choices.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        all.filter(|(name, _)| !names.contains(name))
    }
}
