//! Suspension and preemption.
