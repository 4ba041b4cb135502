//! Converts cuwake logs to the formats of other tools, in memory that does not grow with the log.
//!
//! | Format | Written by |
//! |---|---|
//! | Perfetto's protobuf trace | [`PerfettoTrace`] |
//! | Chrome trace JSON, as torch.profiler writes it | [`write_kineto`] |
//! | Parquet tables | [`write_parquet`] |
//! | pprof, folded stacks and flame graphs, from a report | [`StackProfile`] |
//!
//! `source` is the only module that reads records from the analysis. It hands them to each format's writer in
//! batches of rows.
//!
//! [`import_kineto`] goes the other way, from a trace of torch.profiler to a log.

#![forbid(unsafe_code)]

mod import;
mod kineto;
mod metadata_events;
mod parquet;
mod perfetto;
mod profile;
mod source;
mod telemetry;

pub use import::{ImportError, import_kineto};
pub use kineto::write_kineto;
pub use parquet::write_parquet;
pub use perfetto::PerfettoTrace;
pub use profile::{StackProfile, Weight};
pub use source::{Error, Request, Written};
