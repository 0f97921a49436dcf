//! Which jobs a listing takes, of those that its viewer may see.

use std::{collections::HashSet, fmt::Write};

use itertools::Itertools;
use torsion_proto::{Code, Refusal, attributes::JobAttribute, wire::batch::ListJobs};

use super::{condition::Test, job::JobView};
use crate::model::Job;

const MOST_CONDITIONS: usize = 64;

pub struct Selection {
    users: HashSet<String>,
    states: String,
    tests: Vec<Test>,
    /// In lower case.
    words: Vec<String>,
    /// What the words are sought in; kept for its room.
    searched: String,
}

impl Selection {
    pub fn new(request: &ListJobs, extra_resources: &[String]) -> Result<Self, Refusal> {
        let ListJobs { users, states, conditions, search, .. } = request;
        if conditions.len().max(search.split_whitespace().count()) > MOST_CONDITIONS {
            let why = format!("at most {MOST_CONDITIONS} conditions, or words to search for");
            return Err(Code::InvalidRequest.because(why));
        }
        let without_host = |user: &String| user.split('@').next().unwrap_or_default().into();
        Ok(Self {
            users: users.iter().map(without_host).collect(),
            states: states.chars().unique().collect(),
            tests: conditions.iter().map(|one| Test::new(one, extra_resources)).try_collect()?,
            words: search.split_whitespace().map(str::to_ascii_lowercase).collect(),
            searched: String::new(),
        })
    }

    pub fn takes_owner_of(&self, job: &Job) -> bool {
        self.users.is_empty() || self.users.contains(&*job.who().user)
    }

    /// `suffix` is that of ids.
    pub fn takes(&mut self, view: &JobView, suffix: &str) -> bool {
        (self.states.is_empty() || view.letter().chars().all(|own| self.states.contains(own)))
            && (self.words.is_empty() || self.has_words(view, suffix))
            && self.tests.iter_mut().all(|test| test.passes(view))
    }

    fn has_words(&mut self, view: &JobView, suffix: &str) -> bool {
        use JobAttribute::*;
        let searched = &mut self.searched;
        searched.clear();
        // Writing to a String cannot fail.
        let _ = write!(searched, "{}{suffix}", view.name());
        for attribute in [Name, User, Queue, Account] {
            view.show(attribute, &mut |_, value| _ = write!(searched, " {value}"));
        }
        searched.make_ascii_lowercase();
        self.words.iter().all(|word| searched.contains(word))
    }
}
