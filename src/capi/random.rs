//! Seeding the random generator.

use super::prelude::*;
use crate::ops::random;

/// Seeds every device. Each device number then draws values of its own, which are the same in every run.
#[unsafe(no_mangle)]
pub extern "C" fn MXRandomSeed(seed: c_int) -> c_int {
    super::boundary::guard(|| random::seed(None, seed.cast_unsigned().into()))
}

/// Seeds one device. Devices that are given the same seed draw the same values.
#[unsafe(no_mangle)]
pub extern "C" fn MXRandomSeedContext(seed: c_int, dev_type: c_int, dev_id: c_int) -> c_int {
    super::boundary::guard(|| {
        random::seed(Some(Device::from_codes(dev_type, dev_id)?), seed.cast_unsigned().into())
    })
}
