//! The real collector and the real command, in real processes, on the stand-in driver and CUPTI.

mod guest;
mod harness;
mod nvtx;
mod reading;
mod recordings;
mod run;
mod search;
mod stand_in;
mod ways_in;
