//! Symlinks and races in the paths that a user chooses.
