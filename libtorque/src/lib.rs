//! Torque's C library. The headers in `include/` are its reference.

mod batch;
#[allow(unsafe_code)]
mod ffi;
mod tm;
