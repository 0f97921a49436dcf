//! Checkpoints and restarts.
