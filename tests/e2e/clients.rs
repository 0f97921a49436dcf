//! Unmodified workflow tools.
