//! Node health and momctl.
