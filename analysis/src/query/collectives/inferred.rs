//! Infers which ranks ran each collective together, where the logs do not name the communicators.
//!
//! The ranks of one group launch the same sequence of kernels. A collective cannot end on one rank before it has begun
//! on all, so there is an offset between their clocks at which their kernels overlap every time. For ranks that do not
//! keep in step there is none. This is asked for each place in the loop, since each can have a communicator of its own.
//!
//! Two groups that happen to keep in step are taken for one. That changes no wait, but it would be false evidence on
//! their clocks or their order, and so is used for neither.

use super::kernels::{Participant, is_barrier};
use super::matching::Match;
use crate::query::clocks::Tolerance;
use crate::read::MIN_STEPS;
use cuwake_format::Function;
use std::collections::BTreeMap;

/// A log, and the function and index of each of its collectives' kernels.
type Sequence = (usize, Vec<(Function, u32)>);

pub(super) fn matches(processes: &[Participant], tolerance: Tolerance) -> Vec<Match> {
    let mut alike = Vec::<Vec<Sequence>>::new();
    for (log, process) in
        processes.iter().enumerate().filter(|it| !it.1.collectives.kernels.is_empty())
    {
        let sequence = process.collectives.sequence();
        let agrees = |(other, theirs): &Sequence| {
            let has_finished = |log: usize| processes[log].info.has_last_operations();
            theirs.iter().zip(&sequence).all(|(a, b)| a.0 == b.0)
                && (theirs.len() == sequence.len() || !has_finished(log) || !has_finished(*other))
        };
        match alike.iter_mut().find(|it| agrees(&it[0])) {
            Some(sequences) => sequences.push((log, sequence)),
            None => alike.push(vec![(log, sequence)]),
        }
    }
    let mut matches = Vec::new();
    for sequences in alike.iter().filter(|it| it.len() > 1) {
        for places in recurring_places(&processes[sequences[0].0], &sequences[0].1) {
            let mut groups = Vec::<Vec<&Sequence>>::new();
            for sequence in sequences {
                match groups
                    .iter_mut()
                    .find(|it| can_overlap([it[0], sequence], &places, processes, tolerance))
                {
                    Some(group) => group.push(sequence),
                    None => groups.push(vec![sequence]),
                }
            }
            for (group, &place) in
                groups.iter().flat_map(|group| places.iter().map(move |it| (group, it)))
            {
                let participants = group.iter().filter_map(|(log, it)| {
                    it.get(place).map(|&(_, kernel)| (*log, kernel..kernel + 1))
                });
                matches.extend(Match::of(
                    processes,
                    sequences[0].1[place].0,
                    participants,
                    group.len(),
                ));
            }
        }
    }
    matches
}

/// The indexes into the sequence, grouped by their place in the loop.
fn recurring_places(process: &Participant, sequence: &[(Function, u32)]) -> Vec<Vec<usize>> {
    let (kernels, mut places) = (&process.collectives.kernels, BTreeMap::<_, Vec<_>>::new());
    for (place, &(function, index)) in sequence.iter().enumerate().filter(|it| is_barrier(it.1.0)) {
        let (earlier, kernel) = (kernels[..index as usize].last(), &kernels[index as usize]);
        let operations_before = kernel.position - earlier.map_or(0, |it| it.position);
        places.entry((function, kernel.stream, operations_before)).or_default().push(place);
    }
    places.into_values().filter(|it| it.len() >= MIN_STEPS).collect()
}

/// Whether some offset, which drifts no faster than clocks do, makes the two kernels overlap at each of these places.
fn can_overlap(
    sequences: [&Sequence; 2],
    places: &[usize],
    processes: &[Participant],
    tolerance: Tolerance,
) -> bool {
    let span_at = |(log, kernels): &Sequence, place: usize| {
        processes[*log].collectives.kernels[kernels.get(place)?.1 as usize].span
    };
    let error_ns = sequences
        .map(|it| i128::from(tolerance.for_device_ns(processes[it.0].device_error_ns)))
        .iter()
        .sum::<i128>();
    let (mut offsets_ns, mut last_ns, mut count) =
        (i128::from(i64::MIN)..=i128::from(i64::MAX), None, 0);
    for (a, b) in places
        .iter()
        .filter_map(|&place| span_at(sequences[0], place).zip(span_at(sequences[1], place)))
    {
        let elapsed_ns = last_ns.replace(a.end_ns).map_or(0, |it: u64| it.abs_diff(a.end_ns));
        let drift_ns = (elapsed_ns as f64 * tolerance.max_drift_ppm / 1e6) as i128;
        let low_ns = (i128::from(a.start_ns) - i128::from(b.end_ns) - error_ns)
            .max(offsets_ns.start() - drift_ns);
        let high_ns = (i128::from(a.end_ns) - i128::from(b.start_ns) + error_ns)
            .min(offsets_ns.end() + drift_ns);
        (offsets_ns, count) = (low_ns..=high_ns, count + 1);
        if offsets_ns.is_empty() {
            return false;
        }
    }
    count >= MIN_STEPS
}
