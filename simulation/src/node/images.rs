//! The directories of checkpoint images: one on each node, or one that all of them share.

use std::collections::BTreeMap;

use itertools::Itertools;
use torsion_proto::wire::{
    checkpoint::{Ability, Discard, Image, Method},
    shepherd::Team,
};

use crate::world::Millis;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Path {
    directory: usize,
    job_id: String,
    image: (u32, u32),
    place: u32,
}

pub struct Images {
    is_shared: bool,
    /// How far the script had come; `None` while a part is being written.
    parts: BTreeMap<Path, Option<Millis>>,
}

impl Images {
    pub fn new(is_shared: bool) -> Self {
        Self { is_shared, parts: BTreeMap::new() }
    }

    pub fn ability(&self) -> Ability {
        let shared_as = if self.is_shared { "shared" } else { "" }.into();
        Ability { method: Some(Method::Criu.into()), shared_as, ..Ability::default() }
    }

    pub fn begin(&mut self, node: usize, team: &Team, image: Image) {
        self.parts.insert(self.path(node, team, image), None);
    }

    /// Returns whether the part is still there.
    pub fn complete(&mut self, node: usize, team: &Team, image: Image, progress: Millis) -> bool {
        let path = self.path(node, team, image);
        self.parts.get_mut(&path).map(|part| *part = Some(progress)).is_some()
    }

    pub fn read(&self, node: usize, team: &Team, image: Image) -> Option<Millis> {
        *self.parts.get(&self.path(node, team, image))?
    }

    pub fn discard(&mut self, node: usize, Discard { job_id, keep, through, .. }: &Discard) {
        let directory = self.directory_of(node);
        self.parts.retain(|path, _| {
            (path.directory, &path.job_id) != (directory, job_id)
                || keep.iter().any(|&kept| order_of(kept) == path.image)
                || through.is_some_and(|last| path.image > order_of(last))
        });
    }

    pub fn jobs_on(&self, node: usize) -> Vec<String> {
        let own = self.parts.keys().filter(|path| path.directory == self.directory_of(node));
        own.map(|path| path.job_id.clone()).dedup().collect()
    }

    fn path(&self, node: usize, team: &Team, image: Image) -> Path {
        let (directory, job_id) = (self.directory_of(node), team.job_id.clone());
        Path { directory, job_id, image: order_of(image), place: team.own_node }
    }

    fn directory_of(&self, node: usize) -> usize {
        if self.is_shared { 0 } else { node }
    }
}

fn order_of(image: Image) -> (u32, u32) {
    (image.attempt, image.sequence)
}
