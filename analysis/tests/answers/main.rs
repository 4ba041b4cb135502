//! The analyses, on made-up logs whose right answers are known by construction.

mod corrections;
mod detected_steps;
mod diagnoses;
mod diff;
mod estimates;
mod findings;
mod history;
mod invalid_records;
mod job;
mod order;
mod program;
mod ranges;
mod report;
mod simulation;
mod stacks;
mod streams;
mod timers;
