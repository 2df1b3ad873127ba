//! What a machine has: its operating system, and its CUDA driver.

pub mod cuda;
pub mod os;
pub mod processor;
