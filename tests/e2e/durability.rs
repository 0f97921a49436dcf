//! Power loss and damage.
