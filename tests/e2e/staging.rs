//! Stage-in, stage-out and output for other hosts.
