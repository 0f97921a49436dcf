use crate::Program;

pub const PROGRAMS: &[Program] = &[];
