//! The second reading of a log, which follows the survey's plan.

use super::contents::{Contents, Detail, Marked, Seen};
use super::focus::Focus;
use super::outline::Outline;
use super::plan::{Cut, Earliest, Plan};
use crate::correlations::Keys;
use crate::steps::Step;
use crate::trace::Block;
use crate::{Error, Log, Nvtx, RangeJoiner, Span};
use foldhash::HashSet;
use std::collections::BTreeSet;
use std::mem;

/// The calls, ranges and marks that start in a span of the host's time, and all that comes of those calls.
#[derive(Default)]
pub(crate) struct Stretch {
    pub blocks: Vec<Block>,
    pub details: Vec<Detail>,
    /// In [order](Marked::order).
    pub marked: Vec<Marked>,
    /// Those that reach into it.
    pub steps: Vec<Step>,
    /// The last ends at `u64::MAX`.
    pub span: Span,
    /// No operation of a later stretch starts before this, and no call.
    pub settled_ns: u64,
    earliest: Earliest,
}

impl Stretch {
    pub fn is_last(&self) -> bool {
        self.span.end_ns == u64::MAX
    }

    fn records(&self) -> usize {
        self.blocks.iter().map(Block::len).sum::<usize>() + self.details.len() + self.marked.len()
    }

    fn add_block(&mut self, block: Block) {
        self.earliest = self.earliest.and(Earliest::of(&block));
        self.blocks.push(block);
    }

    fn append(&mut self, mut later: Self) {
        self.blocks.append(&mut later.blocks);
        self.details.append(&mut later.details);
        self.marked.append(&mut later.marked);
        self.earliest = self.earliest.and(later.earliest);
    }

    /// Ids are not quite in the order of time. A call that starts too late moves on with its records.
    fn split_off(&mut self, end_ns: u64) -> Self {
        let calls =
            || self.blocks.iter().flat_map(|block| block.calls.iter().map(move |row| (block, row)));
        let too_late = calls().filter(|(_, row)| row.start_ns >= end_ns);
        let mut beyond: HashSet<_> = too_late.map(|(block, row)| block.key_of(row)).collect();
        let mut later = Self::default();
        if !beyond.is_empty() {
            // A nested call stays with its outer one.
            let in_time = calls().filter(|(_, row)| row.start_ns < end_ns);
            in_time.for_each(|(block, row)| _ = beyond.remove(&block.key_of(row)));
            let blocks =
                self.blocks.iter_mut().filter_map(|it| it.extract(|key| beyond.contains(&key)));
            blocks.for_each(|block| later.add_block(block));
            let is_beyond =
                |detail: &mut Detail| detail.key.is_some_and(|key| beyond.contains(&key));
            later.details.extend(self.details.extract_if(.., is_beyond));
        }
        later.marked.extend(self.marked.extract_if(.., |it| it.host.span.start_ns >= end_ns));
        later
    }
}

pub(crate) struct Stretches<'a> {
    log: Log,
    outline: &'a Outline,
    focus: Option<Focus>,
    keys: Keys,
    joiner: RangeJoiner,
    position: u64,
    cuts: Vec<Cut>,
    /// The stretches as they fill: one for each cut, and the last.
    shelf: Vec<Stretch>,
    /// For each of those, as in the plan.
    unread: Vec<Earliest>,
    /// Those that have calls or operations.
    filled: BTreeSet<usize>,
    /// How many of those are done with.
    passed: usize,
    start_ns: u64,
    /// The steps that reached into the last stretch, and those after them.
    steps: Vec<Step>,
    coming_steps: &'a [Step],
}

impl<'a> Stretches<'a> {
    pub(super) fn new(
        mut log: Log,
        plan: Plan,
        focus: Option<Focus>,
        outline: &'a Outline,
    ) -> Self {
        let start = focus.as_ref().and_then(|focus| focus.start.clone()).unwrap_or_default();
        log.count_operations_from(start.operations);
        let mut stretches = Self {
            log,
            outline,
            focus,
            keys: start.keys,
            joiner: RangeJoiner::default(),
            position: 0,
            cuts: plan.cuts,
            shelf: plan.earliest.iter().map(|_| Stretch::default()).collect(),
            unread: plan.earliest,
            filled: BTreeSet::new(),
            passed: 0,
            start_ns: 0,
            steps: Vec::new(),
            coming_steps: &outline.steps,
        };
        plan.late_blocks.into_iter().for_each(|block| stretches.shelve_block(block));
        plan.late_details.into_iter().for_each(|detail| stretches.shelve_detail(detail));
        plan.late_marked.into_iter().for_each(|marked| stretches.shelve_marked(marked));
        stretches
    }

    /// With more than so many records, unless it is the last.
    pub fn next(&mut self, records: usize) -> Result<Option<Stretch>, Error> {
        let mut stretch = Stretch::default();
        while self.passed < self.shelf.len() {
            let is_cut = self.read_until_cut()?;
            let end = if is_cut { self.passed + 1 } else { self.shelf.len() };
            self.shelf[self.passed..end].iter_mut().for_each(|it| stretch.append(mem::take(it)));
            self.passed = end;
            if !is_cut {
                return Ok(Some(self.end(stretch, u64::MAX)));
            }
            let end_ns = self.earliest_to_come().call_ns.min(self.cuts[end - 1].time_ns);
            // After the clock is set back, it stays put for a while.
            if stretch.records() > records && end_ns > self.start_ns {
                let mut later = stretch.split_off(end_ns);
                later.append(mem::take(&mut self.shelf[end]));
                self.shelf[end] = later;
                self.filled.insert(end);
                return Ok(Some(self.end(stretch, end_ns)));
            }
        }
        Ok(None)
    }

    fn earliest_to_come(&self) -> Earliest {
        let shelved = self.filled.range(self.passed..).map(|&place| self.shelf[place].earliest);
        shelved
            .chain(self.unread.get(self.passed).copied())
            .fold(Earliest::default(), Earliest::and)
    }

    fn end(&mut self, mut stretch: Stretch, end_ns: u64) -> Stretch {
        let span = Span::new(mem::replace(&mut self.start_ns, end_ns), end_ns);
        stretch.marked.sort_by_key(Marked::order);
        self.steps.retain(|step| step.span.end_ns > span.start_ns);
        let begun = self.coming_steps.partition_point(|step| span.has_seen(step.span.start_ns));
        self.steps.extend(self.coming_steps.split_off(..begun).unwrap_or_default());
        let settled_ns = self.earliest_to_come().operation_ns.min(end_ns);
        Stretch { steps: self.steps.clone(), span, settled_ns, ..stretch }
    }

    /// Returns false if the reading has ended instead.
    fn read_until_cut(&mut self) -> Result<bool, Error> {
        while self.cuts.get(self.passed).is_none_or(|cut| self.position < cut.position) {
            if self.focus.as_ref().is_some_and(|focus| self.position >= focus.end) {
                return Ok(false);
            }
            let Some(part) = self.log.next_brief_part()? else {
                let left = mem::take(&mut self.joiner).finish();
                self.position = u64::MAX;
                self.shelve_joined(left);
                return Ok(false);
            };
            let joined = self.joiner.add(part.batch);
            self.position = part.batch.position;
            if self.focus.as_ref().is_none_or(|focus| focus.needs_part(self.position)) {
                let contents = Contents::of(&part, &mut self.keys, self.outline.number);
                let last = Self::last_cut(&self.cuts, self.position);
                let details = contents.details(&part).filter(|it| !it.is_below(last.key));
                let details = Vec::from_iter(details.map(Seen::kept));
                self.shelve(contents, last)?;
                details.into_iter().for_each(|detail| self.shelve_detail(detail));
            } else {
                // The laps are counted all the same.
                self.keys.near(&part);
            }
            self.shelve_joined(joined);
        }
        Ok(true)
    }

    /// The last that the survey had made before the part at this position. It has kept whatever lies behind that.
    fn last_cut(cuts: &[Cut], position: u64) -> Cut {
        cuts[..cuts.partition_point(|cut| cut.position < position)]
            .last()
            .copied()
            .unwrap_or_default()
    }

    fn shelve(&mut self, mut contents: Contents, last: Cut) -> Result<(), Error> {
        contents.unpack(&mut self.log)?;
        for mut block in contents.blocks {
            block.extract_below(last.key);
            self.shelve_block(block);
        }
        Ok(())
    }

    fn shelve_joined(&mut self, joined: Vec<Nvtx>) {
        let last = Self::last_cut(&self.cuts, self.position);
        let all = Marked::all(joined, &self.outline.info);
        all.filter(|it| it.host.span.start_ns >= last.time_ns)
            .for_each(|it| self.shelve_marked(it));
    }

    /// The first stretch whose cut is not passed.
    fn place(&self, is_passed: impl Fn(&Cut) -> bool) -> usize {
        self.passed + self.cuts[self.passed..].partition_point(is_passed)
    }

    fn shelve_block(&mut self, mut block: Block) {
        while block.len() > 0 {
            let place = self.place(|cut| cut.key <= block.keys[1]);
            let from = self.cuts[..place].last().filter(|_| place > self.passed).map(|cut| cut.key);
            let earlier = from.and_then(|key| block.extract_below(key));
            self.filled.insert(place);
            self.shelf[place].add_block(mem::replace(&mut block, earlier.unwrap_or_default()));
        }
    }

    fn shelve_detail(&mut self, detail: Detail) {
        let place = self.place(|cut| Some(cut.key) <= detail.key);
        self.shelf[place].details.push(detail);
    }

    fn shelve_marked(&mut self, mut marked: Marked) {
        marked.host = marked.host.ended(marked.range.window, &self.outline.info);
        if self.focus.as_ref().is_none_or(|focus| focus.needs_range(marked.host.span)) {
            let place = self.place(|cut| cut.time_ns <= marked.host.span.start_ns);
            self.shelf[place].marked.push(marked);
        }
    }
}
