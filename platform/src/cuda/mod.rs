//! NVIDIA's libraries: finding them, and calling them safely.

pub mod cupti;
pub mod driver;
pub mod injection;
pub mod loaded;
pub mod locate;
pub mod nvml;
