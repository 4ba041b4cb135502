//! An idle gap with more calls in it than the reader keeps, as when one device rests while another works.
//!
//! A gap is explained by the thread that launches the next operation, which is not known until the gap ends. So before
//! the reader drops calls, the gap so far is explained once for each thread.

use super::causes::Causes;
use super::host::{GapEnd, Host, MainCause};
use super::idle::{self, Gap, Idle, MAX_GAPS};
use super::idle_code::IdleCode;
use crate::read::Operation;
use crate::scope::View;
use crate::span::{Span, Spans};
use cuwake_format::{DeviceId, ThreadId};
use foldhash::HashMap;
use std::mem;

#[derive(Default)]
pub(super) struct LongGap(HashMap<ThreadId, Vec<Explained>>);

/// The part of the gap up to one of a thread's calls.
#[derive(Clone, Default)]
struct Explained {
    until_ns: u64,
    ends_at_queued_launch: bool,
    causes: Causes,
    code: IdleCode,
    /// The pieces of the gap that lie in the device's period. They are the longest ones, and then the latest.
    pieces: Vec<Piece>,
}

#[derive(Clone)]
struct Piece {
    span: Span,
    main: MainCause,
    has_late_launch: bool,
}

/// What is needed to explain a device's gaps in one trace.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub view: &'a View<'a>,
    pub host: &'a Host<'a>,
    pub period: &'a Spans,
}

impl LongGap {
    /// Explains the gap that began at `start_ns`, up to the last call of each thread that starts before `until_ns`.
    pub fn explain(&mut self, context: Context, device: DeviceId, start_ns: u64, until_ns: u64) {
        let (trace, mut ends) = (context.view.trace, HashMap::<_, Vec<_>>::default());
        // The gap may end with an operation that has been launched already, so it is also explained up to each such
        // launch.
        let is_queued = |call: usize| {
            let is_later = |it: &Operation| it.span().is_some_and(|span| span.start_ns >= until_ns);
            trace
                .operations_of(call)
                .iter()
                .any(|it| trace.shape(it).device == device && is_later(it))
        };
        for call in trace.dropped_calls() {
            let calls = ends.entry(trace.caller(call).thread).or_default();
            calls.pop_if(|last| !is_queued(*last));
            calls.push(call);
        }
        for (thread, calls) in ends {
            let known = self.0.entry(thread).or_default();
            for call in calls {
                let gap = Span::new(start_ns, trace.calls[call].start_ns);
                if known.last().is_none_or(|last| last.until_ns < gap.end_ns) {
                    let earlier = known
                        .pop_if(|last| !last.ends_at_queued_launch)
                        .or_else(|| known.last().cloned());
                    let mut explained = Explained {
                        ends_at_queued_launch: is_queued(call),
                        ..earlier.unwrap_or_default()
                    };
                    explained.extend(context, gap, GapEnd::Call(call));
                    explained.code.merge_pieces();
                    known.push(explained);
                }
            }
        }
    }

    /// Ends the gap with the device's next operation. Returns false, and adds nothing, if that operation's thread has
    /// no part of the gap explained.
    pub fn close(
        &mut self,
        context: Context,
        gap: Span,
        next: &Operation,
        log: usize,
        idle: &mut Idle,
    ) -> bool {
        let (trace, end, mut by_thread) =
            (context.view.trace, GapEnd::Operation(next), mem::take(&mut self.0));
        let found = context.host.last_call(end).and_then(|call| {
            let until_ns = trace.calls[call].start_ns.max(gap.start_ns);
            by_thread
                .remove(&trace.caller(call).thread)?
                .into_iter()
                .rfind(|it| it.until_ns <= until_ns)
        });
        let Some(mut explained) = found else { return false };
        explained.extend(context, gap, end);
        let last = explained.pieces.last();
        idle.late_launches +=
            u64::from(last.is_some_and(|it| it.has_late_launch && it.span.end_ns == gap.end_ns));
        idle.causes.append(explained.causes);
        idle.code.append(explained.code);
        idle.longest.extend(
            explained.pieces.into_iter().map(|it| Gap::new(log, it.span, it.main, trace, next)),
        );
        idle::keep_longest(&mut idle.longest);
        true
    }
}

impl Explained {
    fn extend(&mut self, Context { view, host, period }: Context, gap: Span, end: GapEnd) {
        let new = Span::new(gap.start_ns.max(self.until_ns), gap.end_ns);
        self.until_ns = new.end_ns;
        for span in period.pieces_within(new) {
            let mut has_late_launch = false;
            let main = host.main_cause(view, span, end, |part| {
                self.causes.add(view.trace, part);
                self.code.add(view.trace, part, host.keeps_pieces);
                has_late_launch |= part.cause.is_late_launch();
            });
            let Some(main) = main else { continue };
            let piece = match self.pieces.pop_if(|last| last.span.end_ns == span.start_ns) {
                Some(earlier) => Piece {
                    span: earlier.span.hull(span),
                    main: if earlier.main.length_ns >= main.length_ns {
                        earlier.main
                    } else {
                        main
                    },
                    has_late_launch: has_late_launch || earlier.has_late_launch,
                },
                None => Piece { span, main, has_late_launch },
            };
            self.pieces.push(piece);
        }
        let latest = self.pieces.pop();
        self.pieces.sort_by_key(|piece| idle::rank(piece.span));
        self.pieces.truncate(MAX_GAPS);
        self.pieces.extend(latest);
    }
}
