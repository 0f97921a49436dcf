//! Every request against every role.
