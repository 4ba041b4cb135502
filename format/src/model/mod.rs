//! The records, and the table that classifies CUDA calls.

pub mod activity;
pub mod calls;
pub mod metadata;
pub mod name;
mod secrets;
pub mod stack;
pub mod values;
pub mod word;
