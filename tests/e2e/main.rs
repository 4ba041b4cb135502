//! The real collector and the real command, in real processes, on the stand-in driver and CUPTI.

mod capture;
mod guest;
mod harness;
mod linked;
mod nvtx;
mod reading;
mod recordings;
mod run;
mod search;
mod stand_in;
mod triggers;
mod ways_in;
