//! Finds the main loop in a sequence of launches and waits.
//!
//! A token that recurs at regular distances belongs to some loop, and that distance is the length of the loop's body.
//! Loops nest: layers, micro-batches, steps, epochs. The step is the loop that runs the optimizer. If there is none,
//! the search starts at the innermost loop, and moves outwards for as long as the next one looks more like a step.

use crate::span::Span;
use crate::times::sum;
use foldhash::{HashMap, HashSet};
use std::ops::RangeInclusive;

/// Something that repeats less often is no main loop.
pub(crate) const MIN_STEPS: usize = 5;
/// A shorter iteration is a part of a step, or a mere repetition of a launch.
const MIN_STEP_NS: u64 = 100_000;
/// A model has no more layers than this, so a loop with more iterations inside another is the main one.
const MAX_LAYERS: usize = 128;
/// A program logs, checks or samples at most every so many steps, but accumulates fewer micro-batches.
const MANY_ITERATIONS: usize = 10;

/// The same for all events that do the same from the same place.
pub(super) type Token = u32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Kernel,
    /// All the consecutive launches of an optimizer.
    Optimizer,
    /// A copy to the device.
    Input,
    /// A copy to the host, or a wait for the device.
    Output,
    Other,
}

/// A launch or a wait.
#[derive(Clone, Copy)]
pub(super) struct Event {
    pub token: Token,
    pub role: Role,
    pub window: Option<u32>,
    /// That of its call.
    pub span: Span,
    pub device_ns: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct MainLoop {
    /// It occurs once in each step, and this many more events follow it in that step.
    pub anchor: Token,
    pub tail: usize,
    /// How many events a usual step has.
    pub length: usize,
    /// The token with which such a step begins, and how often it has that token.
    pub head: (Token, usize),
}

/// A token that recurs regularly.
struct Recurring<'a> {
    positions: &'a [usize],
    /// The median distance between them.
    length: usize,
    /// The shares of the events, of the host's time and of the device's time that its usual iterations cover, added up.
    weight: f64,
    mean_ns: u64,
}

impl<'a> Recurring<'a> {
    /// `device_ns` has the device time before each event, and after the last.
    fn of(positions: &'a [usize], events: &[Event], device_ns: &[u64]) -> Option<Self> {
        let pairs = || positions.windows(2).map(|it| [it[0], it[1]]);
        let mut lengths = Vec::from_iter(pairs().map(|[from, to]| to - from));
        let length = *Some(lengths.len() / 2)
            .filter(|_| positions.len() >= MIN_STEPS)
            .map(|middle| lengths.select_nth_unstable(middle).1)?;
        let usual = || pairs().filter(|&[from, to]| is_about(to - from, length));
        let count = usual().count();
        let measures: [&dyn Fn(usize) -> u64; 3] =
            [&|it| it as u64, &|it| events[it].span.start_ns, &|it| device_ns[it]];
        let covered =
            measures.map(|at| sum(usual().map(|[from, to]| at(to).saturating_sub(at(from)))));
        let shares = covered.iter().zip(measures).map(|(&covered, at)| {
            covered as f64 / at(events.len() - 1).saturating_sub(at(0)).max(1) as f64
        });
        // A token that comes in bursts, as those of a model's layers do, has its usual iterations in a small part of its span.
        let is_regular = count >= (MIN_STEPS - 1).max(lengths.len() / 2)
            && (3 * covered[0] >= (positions[positions.len() - 1] - positions[0]) as u64
                || events[positions[0]].role == Role::Optimizer);
        let mean_ns = covered[1].max(covered[2]) / count.max(1) as u64;
        is_regular.then(|| Self { positions, length, weight: shares.sum(), mean_ns })
    }

    fn span(&self) -> Span {
        Span::new(self.positions[0] as u64, self.positions[self.positions.len() - 1] as u64)
    }

    /// Iterations of exactly the usual length, the latest first. Each ends with the token.
    fn usual_iterations(&self) -> impl Iterator<Item = RangeInclusive<usize>> {
        let usual = self.positions.windows(2).rev().filter(|it| it[1] - it[0] == self.length);
        usual.map(|it| it[0] + 1..=it[1])
    }

    /// The shortest of a few usual iterations, as one may hold the start of an outer loop.
    fn body<'e>(&self, events: &'e [Event]) -> &'e [Event] {
        let bodies = self.usual_iterations().take(MIN_STEPS).map(|it| &events[it]);
        let time_ns =
            |it: &&[Event]| it[it.len() - 1].span.start_ns.saturating_sub(it[0].span.start_ns);
        bodies.min_by_key(time_ns).unwrap_or_default()
    }
}

fn is_about(length: usize, usual: usize) -> bool {
    2 * length.max(usual) <= 3 * length.min(usual)
}

impl MainLoop {
    /// `has_exit` says that the program ended after the last event, so that the loop was left at the end of its body.
    pub fn find(events: &[Event], has_exit: bool) -> Option<Self> {
        let (mut positions, mut device_ns) = (HashMap::<_, Vec<_>>::default(), vec![0u64]);
        for (position, event) in events.iter().enumerate() {
            positions.entry(event.token).or_default().push(position);
            device_ns.push(device_ns[position].saturating_add(event.device_ns));
        }
        let mut all = Vec::from_iter(
            positions.values().filter_map(|it| Recurring::of(it, events, &device_ns)),
        );
        all.sort_by_key(|it| (it.length, it.positions[0]));
        let heaviest = all.iter().max_by(|a, b| a.weight.total_cmp(&b.weight))?;
        let (weight, span) = Some((heaviest.weight, heaviest.span())).filter(|it| it.0 >= 0.75)?;

        let is_optimizer = |it: &Recurring| {
            events[it.positions[0]].role == Role::Optimizer && it.weight >= weight / 4.0
        };
        let has_optimizer = all.iter().any(is_optimizer);
        all.retain(|it| match has_optimizer {
            true => is_optimizer(it),
            false => {
                it.weight >= weight / 2.0
                    && 2 * it.span().intersection(span).length_ns()
                        >= it.span().length_ns().min(span.length_ns())
            }
        });
        let mut levels = levels_of(&all).into_iter();
        let mut anchor = levels.next()?;
        for outer in levels {
            if only_alternates(outer, anchor, events) {
                continue;
            }
            if !has_optimizer && !is_more_like_a_step(outer, anchor, events) {
                break;
            }
            anchor = outer;
        }
        let tail = if has_exit {
            tail_before_exit(anchor, events)
        } else {
            tail_before_pause(anchor, events)
        };
        let usual = anchor
            .usual_iterations()
            .find_map(|it| events.get(it.start() + tail..=it.end() + tail))?;
        let head = (usual[0].token, usual.iter().filter(|it| it.token == usual[0].token).count());
        (anchor.mean_ns >= MIN_STEP_NS).then_some(Self {
            anchor: events[anchor.positions[0]].token,
            tail,
            length: anchor.length,
            head,
        })
    }
}

/// One token for each of the nested loops, the innermost first. Of those with the commonest count it is the last,
/// so that few events follow it in the loop's body. `all` must be sorted by length.
fn levels_of<'a>(mut all: &'a [Recurring<'a>]) -> Vec<&'a Recurring<'a>> {
    let mut levels = Vec::new();
    while let Some(first) = all.first() {
        let count = all.partition_point(|it| is_about(it.length, first.length));
        let (level, mut counts) = (&all[..count], HashMap::<_, usize>::default());
        level.iter().for_each(|it| *counts.entry(it.positions.len()).or_default() += 1);
        levels.extend(
            level.iter().max_by_key(|it| (counts[&it.positions.len()], it.positions.last())),
        );
        all = &all[count..];
    }
    levels
}

/// Whether the outer loop has no event beyond those of the inner one's iterations, which merely differ by turns.
fn only_alternates(outer: &Recurring, inner: &Recurring, events: &[Event]) -> bool {
    let token = events[inner.positions[0]].token;
    let iterations = outer.body(events).iter().filter(|it| it.token == token).count();
    outer.length == iterations * inner.length
}

/// Two of three signs decide: the outer loop does real work of its own, it has few iterations of the inner one, and
/// the inner one exchanges nothing with the host.
fn is_more_like_a_step(outer: &Recurring, inner: &Recurring, events: &[Event]) -> bool {
    let inner_tokens = HashSet::from_iter(inner.body(events).iter().map(|it| it.token));
    let own = || outer.body(events).iter().filter(|it| !inner_tokens.contains(&it.token));
    let own_kernels =
        HashSet::from_iter(own().filter(|it| it.role == Role::Kernel).map(|it| it.token));
    let iterations = outer.length / inner.length;
    let signs = [
        own_kernels.len() >= 2 || own().any(|it| it.role == Role::Input),
        iterations < MANY_ITERATIONS,
        !inner.body(events).iter().any(|it| matches!(it.role, Role::Input | Role::Output)),
    ];
    let only_reads_back = inner.body(events).iter().all(|it| it.role == Role::Output);
    inner.mean_ns < MIN_STEP_NS
        || only_reads_back
        || iterations <= MAX_LAYERS && signs.into_iter().filter(|&it| it).count() >= 2
}

/// The last iteration is like the one before it up to the end of the loop's body.
fn tail_before_exit(anchor: &Recurring, events: &[Event]) -> usize {
    let [.., before, last] = *anchor.positions else { return 0 };
    let pairs = events[before + 1..last].iter().zip(&events[last + 1..]);
    pairs.take_while(|(a, b)| a.token == b.token).count().min(anchor.length - 1)
}

/// A step ends with its optimizer and what is read back after that, or else before its longest pause, in which the
/// program fetches its next input.
fn tail_before_pause(anchor: &Recurring, events: &[Event]) -> usize {
    let iterations = Vec::from_iter(anchor.usual_iterations().take(MIN_STEPS));
    if events[anchor.positions[0]].role == Role::Optimizer {
        return anchor.body(events).iter().take_while(|it| it.role == Role::Output).count();
    }
    let shortest_pause_ns = |tail: &usize| {
        let pause_ns =
            |next: usize| events[next].span.start_ns.saturating_sub(events[next - 1].span.end_ns);
        iterations.iter().map(|it| pause_ns(it.start() + tail)).min()
    };
    (0..anchor.length).rev().max_by_key(shortest_pause_ns).unwrap_or(0)
}
