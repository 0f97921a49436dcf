//! The nodes by id. A copy shares each of them until either side changes it.

use std::sync::Arc;

use super::Host;
use crate::NodeId;

/// In the order of their ids.
#[derive(Debug, Clone, Default)]
pub(crate) struct Hosts(Vec<(NodeId, Arc<Host>)>);

impl Hosts {
    fn position(&self, id: NodeId) -> Result<usize, usize> {
        // Ids have no gaps until a node is deleted.
        let guess = self.0.first().map_or(0, |(first, _)| id.0.wrapping_sub(first.0) as usize);
        match self.0.get(guess) {
            Some((found, _)) if *found == id => Ok(guess),
            _ => self.0.binary_search_by_key(&id, |&(id, _)| id),
        }
    }

    pub fn get(&self, id: &NodeId) -> Option<&Host> {
        self.position(*id).ok().map(|index| &*self.0[index].1)
    }

    pub fn get_mut(&mut self, id: &NodeId) -> Option<&mut Host> {
        self.position(*id).ok().map(|index| Arc::make_mut(&mut self.0[index].1))
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &Host> + Clone {
        self.0.iter().map(|(_, host)| &**host)
    }

    pub fn insert(&mut self, host: Host) {
        match self.position(host.id) {
            Ok(index) => self.0[index].1 = Arc::new(host),
            Err(index) => self.0.insert(index, (host.id, Arc::new(host))),
        }
    }

    pub fn remove(&mut self, id: NodeId) -> Option<Arc<Host>> {
        self.position(id).ok().map(|index| self.0.remove(index).1)
    }
}
