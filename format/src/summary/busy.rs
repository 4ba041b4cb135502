//! When a device was busy, from operations that arrive roughly in order.

/// An operation that is older than so many is taken to overlap none of those before it.
const KEPT: usize = 1 << 15;

/// The latest times at which the device was busy. They are sorted, and do not touch.
#[derive(Default)]
pub(super) struct Busy(Vec<[u64; 2]>);

impl Busy {
    /// Takes the starts and ends of some operations, and visits the times at which no other is known to have run.
    pub fn add(&mut self, new: &mut [[u64; 2]], mut visit: impl FnMut([u64; 2])) {
        new.sort_by_key(|it| it[0]);
        let Some(&[first_ns, _]) = new.first() else { return };
        let known = self.0.split_off(self.0.partition_point(|it| it[1] < first_ns));
        let mut known = known.into_iter().peekable();
        for &mut [start_ns, end_ns] in new {
            let mut from_ns = self.0.last().map_or(0, |last| last[1]).max(start_ns);
            while let Some(other) = known.next_if(|it| it[0] <= end_ns) {
                self.push_new([from_ns, other[0]], &mut visit);
                self.push(other);
                from_ns = from_ns.max(other[1]);
            }
            self.push_new([from_ns, end_ns], &mut visit);
        }
        known.for_each(|it| self.push(it));
        if self.0.len() > 2 * KEPT {
            self.0.drain(..self.0.len() - KEPT);
        }
    }

    fn push_new(&mut self, span: [u64; 2], visit: &mut impl FnMut([u64; 2])) {
        if span[0] < span[1] {
            visit(span);
            self.push(span);
        }
    }

    fn push(&mut self, span: [u64; 2]) {
        match self.0.last_mut().filter(|last| last[1] >= span[0]) {
            Some(last) => last[1] = last[1].max(span[1]),
            None => self.0.push(span),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    proptest! {
        #[test]
        fn each_busy_moment_is_visited_once(blocks in vec(vec((0..200u64, 0..30u64), 0..8), 0..8)) {
            let (mut busy, mut visited) = (Busy::default(), Vec::new());
            for block in &blocks {
                let mut spans = Vec::from_iter(block.iter().map(|&(start, length)| [start, start + length]));
                busy.add(&mut spans, |[start, end]| visited.extend(start..end));
            }
            visited.sort();
            let moments = blocks.iter().flatten().flat_map(|&(start, length)| start..start + length);
            prop_assert_eq!(visited, Vec::from_iter(BTreeSet::from_iter(moments)));
        }
    }
}
