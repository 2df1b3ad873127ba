//! Options that spare LLVM needless work while Julia writes an image.

pub(super) const VARIABLE: &str = "JULIA_LLVM_ARGS";

/// Julia's `-O0` skips the optimiser, but still has all of an image's instructions chosen and placed
/// with care. These do it as at `-O0`.
pub(super) const UNOPTIMISED: [&str; 12] = [
    "-experimental-debug-variable-locations=false",
    "-fast-isel",
    "-optimize-regalloc=false",
    "-disable-block-placement",
    "-disable-branch-fold",
    "-disable-cgp",
    "-disable-copyprop",
    "-disable-lsr",
    "-disable-machine-cse",
    "-disable-machine-licm",
    "-disable-machine-sink",
    "-disable-peephole",
];
