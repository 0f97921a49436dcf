//! qalter, qmove, qorder and routing.
