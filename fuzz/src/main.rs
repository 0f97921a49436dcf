//! What libFuzzer calls, with the target that `FUZZ_TARGET` names.

#![no_main]
#![expect(unsafe_code, clippy::expect_used, reason = "libFuzzer is C, and this is no product")]

use std::{env, slice, sync::LazyLock};

use torsion_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("FUZZ_TARGET names a target").1
});

/// A panic cannot leave it, so it aborts, and libFuzzer saves the input.
#[unsafe(export_name = "LLVMFuzzerTestOneInput")]
unsafe extern "C" fn test_one_input(data: *const u8, size: usize) -> i32 {
    // SAFETY: libFuzzer passes an allocation of `size` bytes, which lasts for the call.
    TARGET(unsafe { slice::from_raw_parts(data, size) });
    0
}
