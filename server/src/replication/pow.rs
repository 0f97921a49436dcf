//! Tokio's threaded scheduler, which openraft turns on, calls `pow`. With this one in the binary,
//! no command has to load libm.

// SAFETY: it is C's `pow` in signature and meaning, so any caller may get it in that one's place.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn pow(base: f64, exponent: f64) -> f64 {
    libm::pow(base, exponent)
}
