//! Totals by kernel, by kind of copy, by call and by timer.

use crate::{CallMatcher, Info, Part, names};
use cuwake_format::*;
use foldhash::HashMap;

use serde::Serialize;
use std::cmp::Reverse;
use std::mem;

/// `cudaErrorNotReady` answers a query; it is no failure.
const NOT_READY: u32 = 600;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub logs: Vec<Info>,
    pub operations: u64,
    /// Counted in the windows whose level records calls; absent if there is none.
    pub operations_without_call: Option<u64>,
    /// Each list has the longest total first.
    pub kernels: Vec<KernelRow>,
    pub copies: Vec<CopyRow>,
    pub memsets: Vec<MemsetRow>,
    pub calls: Vec<CallRow>,
    pub timers: Vec<TimerRow>,
}

/// Durations added up. Untimed records are counted, and left out of the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Times {
    pub count: u64,
    pub untimed: u64,
    pub total_ns: u64,
    pub min_ns: Option<u64>,
    pub max_ns: Option<u64>,
}

impl Times {
    pub fn mean_ns(&self) -> Option<u64> {
        self.total_ns.checked_div(self.count - self.untimed)
    }

    fn add(&mut self, duration_ns: Option<u64>) {
        self.count += 1;
        let Some(duration_ns) = duration_ns else { return self.untimed += 1 };
        self.total_ns = self.total_ns.saturating_add(duration_ns);
        self.min_ns = Some(self.min_ns.map_or(duration_ns, |min| min.min(duration_ns)));
        self.max_ns = self.max_ns.max(Some(duration_ns));
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct KernelRow {
    pub name: Option<Name>,
    pub readable_name: Option<String>,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Clone, Debug, Serialize)]
pub struct CopyRow {
    pub direction: Direction,
    pub source: Memory,
    pub destination: Memory,
    pub bytes: u64,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Clone, Debug, Serialize)]
pub struct MemsetRow {
    pub memory: Memory,
    pub bytes: u64,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Clone, Debug, Serialize)]
pub struct CallRow {
    pub name: Option<Name>,
    pub readable_name: Option<String>,
    pub api: Api,
    pub failed: u64,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Clone, Debug, Serialize)]
pub struct TimerRow {
    pub name: Option<Name>,
    /// Those that were created while no window was open have a row of their own.
    pub in_window: bool,
    /// Bounds on the total stream delay, from each timer's creation until its stream reached it.
    pub delay_min_ns: u64,
    pub delay_max_ns: u64,
    #[serde(flatten)]
    pub times: Times,
}

/// Times, and two more sums: of bytes, of failures, or of the bounds on a delay.
#[derive(Default)]
struct Sums(Times, [u64; 2]);

impl Sums {
    fn add(&mut self, duration_ns: Option<u64>, amounts: [u64; 2]) {
        self.0.add(duration_ns);
        self.1 = [0, 1].map(|which| self.1[which].saturating_add(amounts[which]));
    }
}

/// Builds a [`Report`] from the parts of one log after another.
#[derive(Default)]
pub struct Tally {
    kernels: HashMap<Option<Name>, Sums>,
    copies: HashMap<(Direction, Memory, Memory), Sums>,
    memsets: HashMap<Memory, Sums>,
    calls: HashMap<(Option<Name>, Api), Sums>,
    timers: HashMap<(Option<Name>, bool), Sums>,
    matcher: CallMatcher<()>,
    operations_without_call: Option<u64>,
    logs: Vec<Info>,
}

impl Tally {
    pub fn add(&mut self, part: &Part) {
        self.matcher.add_calls(part);
        for activity in part.activities() {
            self.matcher.hold(part, activity, || ());
            let [start_ns, end_ns] = activity.times();
            let (sums, amount) = match activity {
                Activity::Kernel(kernel) => {
                    (self.kernels.entry(kernel.name.clone()).or_default(), 0)
                }
                Activity::Memcpy(copy) => (
                    self.copies.entry((copy.direction, copy.source, copy.destination)).or_default(),
                    copy.bytes,
                ),
                Activity::Memset(memset) => {
                    (self.memsets.entry(memset.memory).or_default(), memset.bytes)
                }
                Activity::Call(call) => {
                    let failed = !matches!(call.return_code, 0 | NOT_READY);
                    (self.calls.entry((call.name.clone(), call.api)).or_default(), failed.into())
                }
                Activity::Timer(timer) => {
                    let sums = self
                        .timers
                        .entry((timer.name.clone(), part.batch.window.is_some()))
                        .or_default();
                    sums.add(Some(timer.elapsed_ns), [timer.delay_min_ns, timer.delay_max_ns]);
                    continue;
                }
                _ => continue,
            };
            sums.add(duration_ns(start_ns, end_ns), [amount, 0]);
        }
    }

    /// Correlation ids mean nothing across logs, so each log must be ended before the next begins.
    pub fn end_log(&mut self, info: Info) {
        let unmatched = mem::take(&mut self.matcher).unmatched().count() as u64;
        if unmatched > 0 || info.windows.iter().any(|info| info.window.level > Level::Gpu) {
            *self.operations_without_call.get_or_insert(0) += unmatched;
        }
        self.logs.push(info);
    }

    pub fn finish(self) -> Report {
        let bytes_of = |name: &Option<Name>| name.as_ref().map(|name| name.as_bytes().to_vec());
        Report {
            operations: self.logs.iter().map(Info::operations).sum(),
            operations_without_call: self.operations_without_call,
            logs: self.logs,
            kernels: longest_first(self.kernels, bytes_of)
                .map(|(name, Sums(times, _))| KernelRow {
                    readable_name: name.as_ref().map(names::demangled),
                    name,
                    times,
                })
                .collect(),
            copies: longest_first(self.copies, Clone::clone)
                .map(|((direction, source, destination), Sums(times, [bytes, _]))| CopyRow {
                    direction,
                    source,
                    destination,
                    bytes,
                    times,
                })
                .collect(),
            memsets: longest_first(self.memsets, Clone::clone)
                .map(|(memory, Sums(times, [bytes, _]))| MemsetRow { memory, bytes, times })
                .collect(),
            timers: longest_first(self.timers, |(name, in_window)| (bytes_of(name), *in_window))
                .map(|((name, in_window), Sums(times, [delay_min_ns, delay_max_ns]))| TimerRow {
                    name,
                    in_window,
                    delay_min_ns,
                    delay_max_ns,
                    times,
                })
                .collect(),
            calls: longest_first(self.calls, |(name, _)| bytes_of(name))
                .map(|((name, api), Sums(times, [failed, _]))| CallRow {
                    readable_name: name.as_ref().map(names::call),
                    name,
                    api,
                    failed,
                    times,
                })
                .collect(),
        }
    }
}

fn longest_first<Key, Tie: Ord>(
    sums: HashMap<Key, Sums>,
    tie: impl Fn(&Key) -> Tie,
) -> impl Iterator<Item = (Key, Sums)> {
    let mut rows: Vec<_> = sums.into_iter().collect();
    rows.sort_by_cached_key(|(key, Sums(times, _))| (Reverse(times.total_ns), tie(key)));
    rows.into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(correlation: u32, [start, end]: [u64; 2]) -> Activity {
        let (start_ns, end_ns) = (start.try_into().ok(), end.try_into().ok());
        Kernel { correlation: Correlation(correlation), start_ns, end_ns, ..Kernel::default() }
            .into()
    }

    fn call(correlation: u32, return_code: u32) -> Activity {
        Call { correlation: Correlation(correlation), return_code, ..Call::default() }.into()
    }

    fn report(logs: &[(Level, &[&[Activity]])]) -> Report {
        let mut tally = Tally::default();
        for &(level, batches) in logs {
            let mut info = Info::default();
            info.add(&Batch {
                notes: vec![Note::Window(Window { level, ..Window::default() })],
                ..Batch::default()
            });
            for rows in batches {
                let batch =
                    Batch { activities: rows.to_vec(), window: Some(0), ..Batch::default() };
                tally.add(&Part { batch: &batch, info: &info });
            }
            tally.end_log(info);
        }
        tally.finish()
    }

    #[test]
    fn untimed_kernels_are_counted_but_do_not_lower_the_mean() {
        let kernels = [kernel(1, [10, 40]), kernel(2, [50, 60]), kernel(3, [0, 0])];
        let times = report(&[(Level::Gpu, &[&kernels])]).kernels.remove(0).times;
        assert_eq!(
            times,
            Times { count: 3, untimed: 1, total_ns: 40, min_ns: Some(10), max_ns: Some(30) }
        );
        assert_eq!(times.mean_ns(), Some(20));
    }

    #[test]
    fn an_operation_matches_only_a_call_in_its_own_log() {
        let first: &[&[Activity]] =
            &[&[call(1, 0), kernel(2, [1, 2])], &[kernel(1, [1, 2]), call(2, 0)]];
        let second: &[&[Activity]] = &[&[kernel(1, [1, 2]), kernel(1, [2, 3])]];
        assert_eq!(report(&[(Level::Standard, first)]).operations_without_call, Some(0));
        assert_eq!(
            report(&[(Level::Standard, first), (Level::Standard, second)]).operations_without_call,
            Some(2)
        );
        assert_eq!(report(&[(Level::Gpu, second)]).operations_without_call, None);
    }

    #[test]
    fn an_operation_matches_only_a_call_in_its_own_window() {
        let mut tally = Tally::default();
        for (window, activities) in
            [(0, [call(7, 0), kernel(7, [1, 2])]), (1, [call(9, 0), kernel(7, [3, 4])])]
        {
            let batch =
                Batch { activities: activities.into(), window: Some(window), ..Batch::default() };
            tally.add(&Part { batch: &batch, info: &Info::default() });
        }
        tally.end_log(Info::default());
        assert_eq!(tally.finish().operations_without_call, Some(1));
    }

    #[test]
    fn not_ready_is_no_failure() {
        let calls = [call(1, 0), call(2, NOT_READY), call(3, 710)];
        assert_eq!(report(&[(Level::All, &[&calls])]).calls[0].failed, 1);
    }
}
