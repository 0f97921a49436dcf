//! Commands on the store.

pub const PROGRAMS: &[crate::Program] = &[];
