//! Decides when to record under an overhead budget.
//!
//! Time is divided into cycles. A cycle is recorded in full if that fits the budget, and otherwise for a part that
//! begins at a random point. That point follows from the wall clock alone, so the ranks of a job record at the same
//! time. If they took turns, the whole job would always run as slowly as the one that records.

use super::cost::Cost;
use cuwake_format::Sampling;
use std::hash::{DefaultHasher, Hasher};

const CYCLE_NS: u64 = 10_000_000_000;
/// The records of a capture window have all arrived this long after it.
const DELAY_NS: u64 = 1_000_000_000;
/// The part of the budget that is planned for, as the cost is only an estimate.
const MARGIN: f64 = 0.9;
/// Recording everything may use up the budget of this much time in advance, so that a run's start is in the log.
const ADVANCE_NS: f64 = 5e9;
/// If resting alone takes up the budget, the samples may add this part of it.
const OVERDRAFT: f64 = 0.1;
/// A capture window is at least 50 ms long.
const MIN_PROBABILITY: f64 = 0.005;

/// What to do from now on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    RecordAll,
    /// It has the start of its cycle.
    Sample(u64, Sampling),
    Rest,
}

pub struct Schedule {
    budget: f64,
    cost: Cost,
    /// How much time recording everything may still add. Sampling pays back a debt.
    credit_ns: f64,
    cycle_ns: u64,
    /// Absent while everything is recorded.
    sampling: Option<Sampling>,
    /// When the latest sample ends, and whether any work has been seen since it began.
    sampled_until_ns: u64,
    has_seen_work: bool,
}

impl Schedule {
    pub fn new(budget: f64) -> Self {
        Self {
            budget,
            cost: Cost::default(),
            credit_ns: budget * ADVANCE_NS,
            cycle_ns: 0,
            sampling: None,
            sampled_until_ns: 0,
            has_seen_work: false,
        }
    }

    /// Takes the cost of what has been recorded since the last call.
    pub fn add(&mut self, cost: Cost) {
        self.cost.average_with(cost);
        self.has_seen_work |= cost.recording_ns > 0.0;
        if self.sampling.is_none() {
            self.add_credit(self.budget * cost.untraced_ns - cost.recording_ns);
        }
    }

    fn add_credit(&mut self, more_ns: f64) {
        self.credit_ns = (self.credit_ns + more_ns).min(self.budget * ADVANCE_NS);
    }

    /// Also returns the time up to which the answer holds, unless more cost is added.
    pub fn action_at(&mut self, now_ns: u64) -> (Action, u64) {
        let cycle_ns = now_ns - now_ns % CYCLE_NS;
        if std::mem::replace(&mut self.cycle_ns, cycle_ns) != cycle_ns {
            // A program that launches nothing is recorded for free, and may be hanging.
            self.has_seen_work |= now_ns < self.sampled_until_ns + DELAY_NS;
            self.sampling = self.sampling.filter(|_| self.has_seen_work).and_then(|_| self.plan());
        } else if self.sampling.is_none() && self.credit_ns <= 0.0 && self.has_seen_work {
            self.sampling = self.plan();
        }
        let end_ns = cycle_ns + CYCLE_NS;
        let Some(sampling) = self.sampling else { return (Action::RecordAll, end_ns) };

        // What would reach beyond the cycle is recorded at its start instead, so that every moment has the same chance.
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(cycle_ns);
        let since_ns = (now_ns - cycle_ns + hasher.finish() % CYCLE_NS) % CYCLE_NS;
        let length_ns = (sampling.probability * CYCLE_NS as f64) as u64;
        if since_ns >= length_ns {
            return (Action::Rest, end_ns.min(now_ns + CYCLE_NS - since_ns));
        }
        self.has_seen_work &= now_ns < self.sampled_until_ns;
        self.sampled_until_ns = end_ns.min(now_ns + length_ns - since_ns);
        (Action::Sample(cycle_ns, sampling), self.sampled_until_ns)
    }

    /// `None` if recording everything fits.
    fn plan(&mut self) -> Option<Sampling> {
        let [recording_overhead, resting_overhead] = self.cost.overheads();
        let spare = (self.budget * MARGIN - resting_overhead).max(self.budget * OVERDRAFT);
        let repaid = (-self.credit_ns / CYCLE_NS as f64).clamp(0.0, spare / 2.0);
        let probability =
            ((spare - repaid) / (recording_overhead - resting_overhead)).max(MIN_PROBABILITY);
        (recording_overhead > self.budget && probability < 1.0).then(|| {
            self.add_credit(repaid * CYCLE_NS as f64);
            // However short the next sample is, it must be able to show that the program has changed.
            self.cost.weigh_at_most(probability * CYCLE_NS as f64 / 3.0);
            Sampling { probability, recording_overhead, resting_overhead }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START_NS: u64 = 1_800_000_003_000_000_000;
    const TICK_NS: u64 = 10_000_000;
    const MINUTE_NS: u64 = 60_000_000_000;

    /// Whether each tick of an hour is recorded. `overheads` gives those of the program at a time since the start.
    fn simulate(budget: f64, overheads: impl Fn(u64) -> [f64; 2]) -> Vec<bool> {
        let (mut schedule, mut unseen) =
            (Schedule::new(budget), std::collections::VecDeque::from([Cost::default(); 50]));
        let ticks = (0..60 * MINUTE_NS).step_by(TICK_NS as usize).map(|time_ns| {
            // The records reach the drain thread half a second late.
            schedule.add(unseen.pop_front().unwrap());
            let is_recorded = schedule.action_at(START_NS + time_ns).0 != Action::Rest;
            let [recording, resting] = overheads(time_ns);
            let untraced_ns = if is_recorded && recording > 0.0 {
                TICK_NS as f64 / (1.0 + recording)
            } else {
                0.0
            };
            unseen.push_back(Cost {
                untraced_ns,
                recording_ns: untraced_ns * recording,
                resting_ns: untraced_ns * resting,
            });
            is_recorded
        });
        ticks.collect()
    }

    fn share(ticks: &[bool]) -> f64 {
        ticks.iter().filter(|&&it| it).count() as f64 / ticks.len() as f64
    }

    #[test]
    fn all_is_recorded_while_that_fits() {
        assert_eq!(share(&simulate(0.03, |_| [0.029, 0.001])), 1.0);
    }

    #[test]
    fn samples_stay_within_the_budget_and_come_in_every_minute() {
        let ticks = simulate(0.03, |_| [0.19, 0.01]);
        assert!(ticks[..100].iter().all(|&it| it));
        let overhead = 0.01 + share(&ticks) * 0.18;
        assert!((0.025..0.03).contains(&overhead), "{overhead}");
        assert!(ticks.chunks((MINUTE_NS / TICK_NS) as usize).all(|minute| share(minute) > 0.05));
    }

    #[test]
    fn samples_do_not_lock_onto_a_rhythm() {
        let ticks = simulate(0.03, |_| [0.19, 0.01]);
        for period in [100, 500, 1000, 2000, 6000] {
            let in_first_half =
                Vec::from_iter(ticks.chunks(period).flat_map(|it| &it[..period / 2]).copied());
            assert!((0.8..1.2).contains(&(share(&in_first_half) / share(&ticks))), "{period}");
        }
    }

    #[test]
    fn a_rank_that_records_less_does_so_while_the_others_record() {
        let [more, less] = [0.15, 0.25].map(|recording| simulate(0.03, |_| [recording, 0.01]));
        assert!(more.iter().zip(&less).skip(2000).all(|(&more, &less)| more || !less));
    }

    #[test]
    fn a_hang_is_recorded_in_full_and_a_lighter_phase_too() {
        let phases = [[0.19, 0.01], [0.0, 0.0], [0.19, 0.01], [0.01, 0.0]];
        let ticks = simulate(0.03, |time_ns| phases[(time_ns / (15 * MINUTE_NS)) as usize]);
        let shares =
            Vec::from_iter(ticks.chunks(ticks.len() / 4).map(|phase| share(&phase[6000..])));
        assert!(
            shares[0] < 0.11 && shares[1] == 1.0 && shares[2] < 0.11 && shares[3] == 1.0,
            "{shares:?}"
        );
    }

    #[test]
    fn the_shortest_samples_notice_within_a_minute_that_start_up_is_over() {
        let is_start_up = |time_ns| time_ns < 20_000_000_000;
        let ticks =
            simulate(0.005, |it| if is_start_up(it) { [0.19, 0.07] } else { [0.013, 0.002] });
        assert!(share(&ticks[8000..14000]) > 0.1, "{}", share(&ticks[8000..14000]));
    }

    #[test]
    fn a_budget_that_resting_exceeds_still_gets_short_samples() {
        let ticks = simulate(0.03, |_| [0.5, 0.12]);
        assert!((0.005..0.012).contains(&share(&ticks)), "{}", share(&ticks));
    }
}
