//! The records, and the tables that classify CUDA calls and the frames of stacks.

pub mod activity;
pub mod calls;
pub mod metadata;
pub mod name;
pub mod origin;
pub mod pytorch;
mod secrets;
pub mod stack;
pub mod values;
pub mod word;
