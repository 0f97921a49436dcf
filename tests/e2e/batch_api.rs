//! The batch API of the C library.
