//! A job's nodes as a tree with the first at its root, so that none talks to thousands.

use std::ops::Range;

/// Three levels below the root hold 33,824 nodes.
const RADIX: u32 = 32;

pub fn children(node: u32, nodes: u32) -> Range<u32> {
    let first = node.saturating_mul(RADIX).saturating_add(1);
    first.min(nodes)..first.saturating_add(RADIX).min(nodes)
}

/// The nodes that a message passes, ending with `to`.
pub fn path(mut from: u32, mut to: u32) -> Vec<u32> {
    let (mut up, mut down) = (Vec::new(), Vec::new());
    // A parent's number is below its child's, so the higher of the two is never the other's ancestor.
    while from != to {
        if from > to {
            from = (from - 1) / RADIX;
            up.push(from);
        } else {
            down.push(to);
            to = (to - 1) / RADIX;
        }
    }
    up.into_iter().chain(down.into_iter().rev()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_node_has_one_parent_and_every_path_keeps_to_the_tree() {
        const NODES: u32 = 2000;
        let all: Vec<u32> = (0..NODES).flat_map(|node| children(node, NODES)).collect();
        assert_eq!(all, (1..NODES).collect::<Vec<_>>());
        for (from, to) in [(0, 1999), (1999, 0), (40, 41), (1500, 70), (5, 5)] {
            let walk: Vec<u32> = [from].into_iter().chain(path(from, to)).collect();
            assert_eq!(walk.last(), Some(&to));
            assert!(walk.len() <= 6, "{walk:?}");
            assert!(
                walk.windows(2)
                    .all(|step| children(step[0].min(step[1]), NODES)
                        .contains(&step[0].max(step[1])))
            );
        }
    }
}
