//! A whole cluster in one thread, on a simulated clock, network and disk.
