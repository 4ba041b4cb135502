//! The analyses, on made-up logs whose right answers are known by construction.

mod corrections;
mod diff;
mod findings;
mod invalid_records;
mod order;
mod program;
mod ranges;
mod report;
mod simulation;
mod stacks;
mod streams;
mod timers;
