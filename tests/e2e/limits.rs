//! Stated limits, and floods.
