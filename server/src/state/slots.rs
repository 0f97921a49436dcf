//! Which of a node's slots a job gets. Slots are numbered through the node's NUMA domains.

use std::cmp::Reverse;

use itertools::Itertools;
use torsion_proto::Indices;

/// `count` of the `free` slots, in as few domains as can hold them, and of those in the tightest,
/// so that whole domains stay free for jobs that need them. `None` if too few are free.
pub fn pick(free: &Indices, count: u64, domain_cores: &[u32]) -> Option<Indices> {
    if free.len() < count {
        return None;
    }
    let ends = domain_cores.iter().scan(0, |end: &mut u32, &cores| {
        *end = end.saturating_add(cores);
        Some(*end)
    });
    // The last domain also has any slots beyond its end.
    let ends = ends.take(domain_cores.len().saturating_sub(1));
    let bounds = [0].into_iter().chain(ends).chain([u32::MAX]).tuple_windows();
    let mut domains = bounds.map(|(start, end)| free & &Indices::from(start..end)).collect_vec();
    domains.sort_by_key(|domain| Reverse(domain.len()));
    let mut picked = Indices::default();
    for (place, widest) in domains.iter().enumerate() {
        let missing = count - picked.len();
        let enough = domains[place..].iter().filter(|domain| domain.len() >= missing);
        if let Some(tightest) = enough.min_by_key(|domain| domain.len()) {
            return Some(&picked | &tightest.lowest(missing));
        }
        picked.add(widest);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_spans_no_more_domains_than_it_must() {
        for (free, count, domains, expected) in [
            ("0-7", 3, &[][..], "0-2"),
            ("2-7", 4, &[4, 4], "4-7"),
            ("0-3,6-7", 2, &[4, 4], "6-7"),
            ("1-11", 7, &[4, 4, 4], "1-7"),
            ("3,5-7,10-11", 4, &[4, 4, 4], "3,5-7"),
            // More slots than cores.
            ("0-7", 8, &[1, 1], "0-7"),
            ("0-7", 6, &[2], "0-5"),
        ] {
            let picked = pick(&free.parse().unwrap(), count, domains);
            assert_eq!(picked.unwrap().to_string(), expected, "{count} of {free}");
        }
        assert_eq!(pick(&"0-2".parse().unwrap(), 4, &[2, 2]), None);
    }
}
