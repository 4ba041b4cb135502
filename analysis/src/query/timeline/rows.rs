//! Packs slices into rows, and merges neighbours when there are too many.

use crate::span::Span;

/// Slices that overlap more deeply share a track's last row.
const MAX_ROWS: usize = 12;

pub(super) struct OpenTrack<Member> {
    pub rows: Vec<Vec<OpenSlice<Member>>>,
    /// How many slices it would have without merging.
    pub count: u64,
}

pub(super) struct OpenSlice<Member> {
    pub span: Span,
    pub count: u32,
    pub busy_ns: u64,
    longest_ns: u64,
    pub longest: Member,
}

impl<Member> OpenSlice<Member> {
    fn can_take(&self, next: Span, resolution_ns: u64) -> bool {
        next.start_ns < self.span.end_ns || next.end_ns - self.span.start_ns < resolution_ns
    }

    /// The member is made only if it is needed.
    fn take(
        &mut self,
        span: Span,
        count: u32,
        [busy_ns, longest_ns]: [u64; 2],
        member: impl FnOnce() -> Member,
    ) {
        let added = Span::new(span.start_ns.max(self.span.end_ns), span.end_ns);
        self.busy_ns += busy_ns.min(added.length_ns());
        self.span.end_ns = added.end_ns;
        self.count = self.count.saturating_add(count);
        if longest_ns > self.longest_ns {
            (self.longest_ns, self.longest) = (longest_ns, member());
        }
    }
}

impl<Member: Clone> OpenTrack<Member> {
    pub fn new() -> Self {
        Self { rows: Vec::new(), count: 0 }
    }

    /// The slices must come in the order of their start.
    pub fn add(&mut self, span: Span, resolution_ns: u64, member: impl FnOnce() -> Member) {
        let has_room =
            |row: &Vec<OpenSlice<_>>| row.last().is_none_or(|it| it.span.end_ns <= span.start_ns);
        let row = self.rows.iter().position(has_room).unwrap_or(self.rows.len().min(MAX_ROWS - 1));
        self.rows.resize_with(self.rows.len().max(row + 1), Vec::new);
        let (row, length_ns) = (&mut self.rows[row], span.length_ns());
        match row.last_mut().filter(|last| last.can_take(span, resolution_ns)) {
            Some(last) => last.take(span, 1, [length_ns; 2], member),
            None => row.push(OpenSlice {
                span,
                count: 1,
                busy_ns: length_ns,
                longest_ns: length_ns,
                longest: member(),
            }),
        }
        self.count += 1;
    }

    /// A row cannot have fewer than one slice, so that one is not counted.
    pub fn mergeable(&self) -> usize {
        self.rows.iter().map(|row| row.len() - 1).sum()
    }

    pub fn merge(&mut self, resolution_ns: u64) {
        for row in &mut self.rows {
            row.dedup_by(|next, last| {
                let can_take = last.can_take(next.span, resolution_ns);
                if can_take {
                    last.take(next.span, next.count, [next.busy_ns, next.longest_ns], || {
                        next.longest.clone()
                    });
                }
                can_take
            });
        }
    }
}
