//! Which CUDA toolkits work with which drivers and GPUs.

use std::collections::BTreeSet;

use crate::version::{Capability, Driver, Toolkit};

/// The packages that compile and launch kernels.
pub const PACKAGES: [&str; 2] = ["CUDA", "CUDACore"];

/// V100, T4, A100, A10 and RTX 30, L4 and RTX 40, H100, B200, and RTX 50.
const COMMON_CAPABILITIES: [Capability; 8] = [
    Capability(7, 0),
    Capability(7, 5),
    Capability(8, 0),
    Capability(8, 6),
    Capability(8, 9),
    Capability(9, 0),
    Capability(10, 0),
    Capability(12, 0),
];

/// The oldest driver branch that runs `toolkit`, under NVIDIA's minor-version compatibility.
///
/// Source: <https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html>
pub fn oldest_driver(toolkit: Toolkit) -> u32 {
    match toolkit.0 {
        ..=11 => 450,
        12 => 525,
        _ => 580,
    }
}

/// Why `toolkit` cannot run on `driver`, if it cannot.
pub fn driver_conflict(toolkit: Toolkit, driver: &Driver) -> Option<String> {
    let oldest = oldest_driver(toolkit);
    // The first drivers of CUDA 11 ran only 11.0. Branch 450 is Linux's, and the next two are
    // Windows'.
    let first = if driver.branch() <= 450 { "450.80.02" } else { "452.39" };
    if toolkit > Toolkit(11, 0)
        && toolkit.0 == 11
        && first.parse().is_ok_and(|first| *driver < first && !driver.covers(&first))
    {
        return Some(format!("CUDA {toolkit} needs driver {first} or later, not {driver}"));
    }
    (driver.branch() < oldest)
        .then(|| format!("CUDA {toolkit} needs driver {oldest} or later, not {driver}"))
}

/// Why `toolkit` cannot compile for a GPU of `capability`, if it cannot.
///
/// Source: `CUDACore/src/compatibility.jl` of CUDA.jl 6.3.0.
pub fn gpu_conflict(toolkit: Toolkit, capability: Capability) -> Option<String> {
    let (first, dropped) = match (capability.0, capability.1) {
        (..=2, _) | (3, ..=2) => (Toolkit(0, 0), Some(11)),
        (3, _) => (Toolkit(0, 0), Some(12)),
        (4..=6, _) | (7, ..=2) => (Toolkit(0, 0), Some(13)),
        (7, _) | (8, 0) => (Toolkit(11, 0), None),
        (8, 6) => (Toolkit(11, 1), None),
        (8, 7) => (Toolkit(11, 4), None),
        (8, 9) | (9, _) => (Toolkit(11, 8), None),
        (10, 0) | (12, 0) => (Toolkit(12, 8), None),
        (10, 1) => (Toolkit(12, 8), Some(13)),
        (10, 3) | (12, 1) => (Toolkit(12, 9), None),
        (10, 7) => (Toolkit(13, 4), None),
        _ => (Toolkit(13, 0), None),
    };
    if dropped.is_some_and(|major| toolkit.0 >= major) {
        Some(format!("CUDA {toolkit} no longer supports compute capability {capability}"))
    } else {
        (toolkit < first).then(|| {
            format!("compute capability {capability} needs CUDA {first} or later, not {toolkit}")
        })
    }
}

/// The GPUs that an image's kernels are for: the one that ran the workload, and those that are
/// `wanted` or else the common ones, as far as `toolkit` supports them.
pub fn capabilities_to_compile_for(
    toolkit: Option<Toolkit>,
    wanted: Option<&[Capability]>,
    workload: Option<Capability>,
) -> Vec<Capability> {
    let is_supported =
        |capability: &Capability| toolkit.and_then(|it| gpu_conflict(it, *capability)).is_none();
    let others = wanted.unwrap_or(&COMMON_CAPABILITIES).iter().copied().filter(is_supported);
    Vec::from_iter(others.chain(workload).collect::<BTreeSet<_>>())
}

#[cfg(test)]
#[test]
fn kernels_are_compiled_for_the_gpus_that_a_toolkit_supports() {
    let listed = |toolkit, wanted| {
        let all = capabilities_to_compile_for(Some(toolkit), wanted, Some(Capability(8, 7)));
        all.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(listed(Toolkit(11, 8), None), "7.0 7.5 8.0 8.6 8.7 8.9 9.0");
    assert_eq!(listed(Toolkit(13, 0), None), "7.5 8.0 8.6 8.7 8.9 9.0 10.0 12.0");
    assert_eq!(listed(Toolkit(13, 0), Some(&[Capability(9, 0), Capability(8, 7)])), "8.7 9.0");
}

#[cfg(test)]
#[test]
fn cuda_11_needs_more_than_its_first_drivers() {
    let runs = |minor, driver: &str| {
        driver_conflict(Toolkit(11, minor), &driver.parse().unwrap()).is_none()
    };
    assert_eq!(
        ["450", "450.80.02", "452", "452.39", "455.23"].map(|driver| runs(8, driver)),
        [true; 5]
    );
    assert_eq!(["440", "450.51.06", "451.82", "452.06"].map(|driver| runs(8, driver)), [false; 4]);
    assert!(runs(0, "450.51.06"));
}
