//! Real users' job scripts.
