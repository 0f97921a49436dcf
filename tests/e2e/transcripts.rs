//! What Torque printed, replayed.
