//! The operations of a device, on the clock of its period.

use crate::read::{Operation, Shape};
use crate::span::{Span, Spans};

/// An operation that has times.
#[derive(Clone, Copy)]
pub(super) struct Timed<'a> {
    pub span: Span,
    /// The same span on the clock of its device's [`Period`].
    pub in_period: Span,
    /// Whether it starts in the period. If not, only its share of the busy time counts.
    pub is_counted: bool,
    pub operation: &'a Operation,
    pub shape: &'a Shape,
}

/// A device's period, as a clock that stands still outside it. A span on that clock is already clipped to the period.
pub(super) struct Period(pub Spans);

impl Period {
    pub fn at(&self, time_ns: u64) -> u64 {
        self.0.total_before(time_ns)
    }

    /// Maps a span onto the clock, and says whether it starts in the period. Most are in the same part of the period
    /// as the one before.
    pub fn mapping(&self) -> impl FnMut(Span) -> (Span, bool) {
        let (mut part, mut skipped_ns) = (Span::default(), 0);
        move |Span { start_ns, end_ns }| {
            if part.start_ns <= start_ns && end_ns < part.end_ns {
                return (
                    Span { start_ns: start_ns - skipped_ns, end_ns: end_ns - skipped_ns },
                    true,
                );
            }
            let (mapped, around) =
                (Span::new(self.at(start_ns), self.at(end_ns)), self.0.around(start_ns));
            (part, skipped_ns) = (around.unwrap_or_default(), start_ns - mapped.start_ns);
            (mapped, around.is_some())
        }
    }
}
