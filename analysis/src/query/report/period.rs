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

    /// Maps spans onto the clock. Most are in the same part of the period as the one before.
    pub fn mapping(&self) -> impl FnMut(Span) -> Span {
        let (mut part, mut skipped_ns) = (Span::default(), 0);
        move |span| {
            if part.holds(span.start_ns) && span.end_ns <= part.end_ns {
                return Span::new(span.start_ns - skipped_ns, span.end_ns - skipped_ns);
            }
            let mapped = Span::new(self.at(span.start_ns), self.at(span.end_ns));
            (part, skipped_ns) =
                (self.0.around(span.start_ns).unwrap_or_default(), span.start_ns - mapped.start_ns);
            mapped
        }
    }
}
