//! A value that its holders have one copy of, until one of them changes it.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Shared<T>(Arc<T>);

impl<T: PartialEq> Shared<T> {
    /// Gives up its own copy for one of these, if any is the same.
    pub fn join_any<'a>(&mut self, mut others: impl Iterator<Item = &'a Self>)
    where
        T: 'a,
    {
        if let Some(same) = others.find(|other| other.0 == self.0) {
            self.0 = same.0.clone();
        }
    }
}

impl<T: Clone> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        // A copy has no spare room, which is most of the room in a short list that has grown.
        Self(Arc::new(value.clone()))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}
