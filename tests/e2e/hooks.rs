//! Prologues and epilogues.
