//! The only source of chance.

use std::ops::RangeInclusive;

pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn within(&mut self, range: RangeInclusive<u64>) -> u64 {
        self.0.u64(range)
    }

    /// Never, for 0.
    pub fn one_in(&mut self, odds: u64) -> bool {
        odds > 0 && self.0.u64(0..odds) == 0
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.0.u64(0..count.max(1) as u64) as usize
    }

    pub fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.below(N)]
    }

    pub fn among<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let mut choices = Vec::from_iter(choices);
        (!choices.is_empty()).then(|| choices.swap_remove(self.below(choices.len())))
    }

    /// Up to `longest`, and often far less, since races lie at every scale.
    pub fn span(&mut self, longest: u64) -> u64 {
        let shift = self.pick([0, 0, 0, 1, 2, 4, 7, 10]);
        self.within(0..=longest >> shift)
    }
}
