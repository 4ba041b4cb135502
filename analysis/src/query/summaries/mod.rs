//! Questions that are answered from the summaries of periods, and so take little time however long the run is.

mod comparison;
mod figures;
mod history;
mod live;
mod slowdowns;
mod step_pattern;

pub use comparison::{Comparison, RowChange};
pub use figures::{Figures, SummaryRow};
pub use history::{History, HistoryBuilder, HistoryPeriod, Minutes, Slowdown};
pub use live::{LiveProcess, ProcessState, ProcessStatus};
