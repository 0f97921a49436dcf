//! Torque's C library. The headers in `include/` are its reference.

#[allow(unsafe_code)]
mod ffi;
mod tm;
