//! What is known of the first node's journal, and who waits for which task to end.

use std::collections::{BTreeMap, HashMap};

use torsion_proto::{exit_status::LOST, wire::task::News};

pub struct Journal<Tag> {
    position: u64,
    /// Of every task, since an obituary can overtake the answer that tells us a task is ours.
    statuses: HashMap<u32, i32>,
    lost_nodes: Vec<u32>,
    watched: BTreeMap<u32, Watch<Tag>>,
}

struct Watch<Tag> {
    node: u32,
    tags: Vec<Tag>,
}

impl<Tag> Journal<Tag> {
    pub fn new(position: u64, lost_nodes: Vec<u32>) -> Self {
        Self { position, statuses: HashMap::new(), lost_nodes, watched: BTreeMap::new() }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn is_watched(&self) -> bool {
        !self.watched.is_empty()
    }

    /// Gives the tag back at once if the task has already ended.
    pub fn watch(&mut self, tag: Tag, task: u32, node: u32) -> Option<(Tag, i32)> {
        let lost = self.lost_nodes.contains(&node).then_some(LOST);
        if let Some(status) = self.statuses.get(&task).copied().or(lost) {
            return Some((tag, status));
        }
        self.watched.entry(task).or_insert(Watch { node, tags: Vec::new() }).tags.push(tag);
        None
    }

    /// Returns the tags whose tasks have now ended, with their statuses.
    pub fn read(&mut self, news: News) -> Vec<(Tag, i32)> {
        self.position = news.position;
        let mut ended = Vec::new();
        for obituary in news.obituaries {
            self.statuses.insert(obituary.task, obituary.status);
            ended.extend(self.watched.remove(&obituary.task).map(|watch| (watch, obituary.status)));
        }
        if news.lost_nodes.len() > self.lost_nodes.len() {
            self.lost_nodes = news.lost_nodes;
            let lost =
                self.watched.extract_if(.., |_, watch| self.lost_nodes.contains(&watch.node));
            ended.extend(lost.map(|(_, watch)| (watch, LOST)));
        }
        let each_tag = |(watch, status): (Watch<Tag>, i32)| {
            watch.tags.into_iter().map(move |tag| (tag, status))
        };
        ended.into_iter().flat_map(each_tag).collect()
    }

    pub fn abandon(&mut self) -> impl Iterator<Item = Tag> + use<Tag> {
        std::mem::take(&mut self.watched).into_values().flat_map(|watch| watch.tags)
    }
}

#[cfg(test)]
mod tests {
    use torsion_proto::wire::task::Obituary;

    use super::*;

    fn news(obituaries: &[(u32, i32)], lost_nodes: &[u32]) -> News {
        let obituaries = obituaries.iter().map(|&(task, status)| Obituary { task, status });
        News { position: 9, obituaries: obituaries.collect(), lost_nodes: lost_nodes.into() }
    }

    #[test]
    fn an_obituary_counts_whether_it_comes_before_the_watch_or_after() {
        let mut journal = Journal::new(0, Vec::new());
        assert_eq!([journal.watch('a', 2, 0), journal.watch('b', 2, 0)], [None, None]);
        assert_eq!(journal.read(news(&[(3, 7), (2, 0)], &[])), [('a', 0), ('b', 0)]);
        assert_eq!(journal.watch('c', 3, 0), Some(('c', 7)));
        assert_eq!((journal.position(), journal.is_watched()), (9, false));
    }

    #[test]
    fn a_lost_node_ends_those_of_its_tasks_that_have_no_obituary() {
        let mut journal = Journal::new(0, Vec::new());
        for (tag, task, node) in [('a', 2, 0), ('b', 3, 1), ('c', 4, 1)] {
            assert_eq!(journal.watch(tag, task, node), None);
        }
        assert_eq!(journal.read(news(&[(4, 0)], &[1])), [('c', 0), ('b', LOST)]);
        assert_eq!(journal.read(news(&[], &[])), []);
        assert_eq!(journal.watch('d', 5, 1), Some(('d', LOST)));
        assert_eq!(journal.abandon().collect::<Vec<_>>(), ['a']);
    }
}
