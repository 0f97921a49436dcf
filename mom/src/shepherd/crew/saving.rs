//! The crew in an image. It is saved only when no mail is on its way between any of the job's
//! nodes, so the count of letters can start again with each run.

use std::{fs::File, io};

use torsion_proto::wire::{checkpoint, shepherd::Launch, task::Publication};

use super::{Crew, Farms, Surroundings};
use crate::checkpoint::Enclosure;

impl Crew {
    /// For a frozen job: whether all that it has written and asked for has arrived.
    pub fn has_settled(&mut self, job: &mut Surroundings) -> bool {
        self.forward_output(job);
        self.post.is_empty()
    }

    pub fn save(&mut self, enclosure: &Enclosure) -> checkpoint::Crew {
        let published = self.published.iter().map(|((task, name), data)| Publication {
            task: *task,
            name: name.clone(),
            data: data.clone(),
        });
        checkpoint::Crew {
            published: published.collect(),
            journal: self.journal.clone(),
            farms: Some(self.farms.save()),
            ..self.tasks.save(enclosure)
        }
    }

    /// Returns the pipes that its processes are to get, by the inodes of those that they had.
    pub fn load(
        &mut self,
        saved: &checkpoint::Crew,
        launch: &Launch,
    ) -> io::Result<Vec<(u64, File)>> {
        saved.published.iter().try_for_each(|publication| self.publish(publication.clone()))?;
        self.journal.clone_from(&saved.journal);
        self.farms = Farms::load(saved.farms.clone().unwrap_or_default(), launch.team());
        self.tasks.load(saved, launch)
    }

    pub fn find_again(&mut self, saved: checkpoint::Crew, enclosure: &Enclosure) {
        self.tasks.find_again(saved.tasks, enclosure);
    }
}
