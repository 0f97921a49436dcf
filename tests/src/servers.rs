//! Reading `torsion servers`.

use crate::{Outcome, wait_for};

/// Those that have this role in a listing of `torsion servers`.
pub fn with_role(listing: &Outcome, role: &str) -> Vec<String> {
    let rows = listing.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row.get(2) == Some(&role)).map(|row| row[0].into()).collect()
}

/// The leader, once it has so many followers.
pub fn leader_of(followers: usize, list: impl Fn() -> Outcome) -> String {
    wait_for("a leader and its followers", || {
        let listing = list();
        with_role(&listing, "leader")
            .pop()
            .filter(|_| with_role(&listing, "follower").len() == followers)
    })
}
