//! The fixed set. Any change to the state machines changes what a seed leads to, so a fault that a
//! seed has found is kept as a scenario in the server's tests.

use torsion_simulation::{Reached, simulate};

const SEEDS: u64 = 250;
/// So that a change that moves a rare situation out of the first seeds fails nothing.
const MOST_SEEDS: u64 = 2000;

#[test]
fn the_promises_hold_in_every_rare_situation() {
    let mut reached = Reached::default();
    for seed in 0..MOST_SEEDS {
        let summary = simulate(seed, false).unwrap_or_else(|failure| panic!("{failure}"));
        reached.add(&summary.reached);
        if seed + 1 >= SEEDS && reached.missed().is_empty() {
            return;
        }
    }
    panic!("never reached: {:?}", reached.missed());
}

#[test]
fn a_seed_repeats_itself_exactly() {
    for seed in 0..25 {
        assert_eq!(simulate(seed, false).ok(), simulate(seed, false).ok(), "seed {seed}");
    }
}
