//! The two clocks that the machine is shown.

use std::{sync::LazyLock, time::Instant};

use torsion_proto::{Timestamp, host};

use crate::machine::Now;

pub fn now() -> Now {
    static ZERO: LazyLock<Instant> = LazyLock::new(Instant::now);
    Now { wall: host::now(), steady: ZERO.elapsed().as_secs() as Timestamp }
}
