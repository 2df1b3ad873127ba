//! CUDA's packages look for a driver while they load, and would go another way where there is one.

use core::ffi::CStr;

/// The name to open in the place of `name`, if that asks for one of the driver's libraries.
pub fn stand_in(name: &[u8]) -> Option<&'static CStr> {
    let is_driver = name.starts_with(b"libcuda.so") || name.starts_with(b"libnvidia-ml.so");
    is_driver.then_some(c"/dev/null/a-reproducible-build-has-no-GPU-driver")
}
