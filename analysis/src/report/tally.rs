//! Adds logs to a report.

use super::coverage::{Coverage, NoCall, Uncalled};
use super::devices::Device;
use super::idle::{self, Host};
use super::steps::Steps;
use super::stretches::{self, Loaded, Share, Whole};
use super::{RangeTotals, Report, findings, totals};
use crate::attribution::Habits;
use crate::spans::Spans;
use crate::{Error, Filter, FilterCheck, Info, Survey, View};
use cuwake_format::{DeviceId, Level};
use std::collections::BTreeMap;
use std::sync::mpsc;
use std::{mem, thread};

/// Builds a [`Report`] from one log after another.
#[derive(Default)]
pub struct Tally {
    /// One thread can add to these while another adds to the rest.
    totals: totals::Totals,
    rest: Rest,
}

struct Rest {
    report: Report,
    ranges: RangeTotals,
}

impl Default for Rest {
    fn default() -> Self {
        let report = Report { coverage: Coverage::new(), ..Report::default() };
        Self { report, ranges: Default::default() }
    }
}

/// What lasts from one stretch of a log to the next.
struct OpenLog {
    captures: Spans,
    /// Those that have a period.
    devices: BTreeMap<DeviceId, Device>,
    uncalled: Uncalled,
    steps: Steps,
}

impl OpenLog {
    fn new(Whole { captures, devices }: Whole, info: &Info, filter: &Filter) -> Self {
        let devices = devices.into_iter().filter(|(_, (period, _))| period.total_ns() > 0);
        let devices =
            devices.map(|(id, (period, timed))| (id, Device::new(id, period, timed, info, filter)));
        Self {
            captures,
            devices: devices.collect(),
            uncalled: Uncalled::default(),
            steps: Steps::default(),
        }
    }
}

impl Tally {
    /// Adds a log that is in memory.
    pub fn add(&mut self, view: &View) {
        let mut log = OpenLog::new(Whole::of_view(view), &view.trace.info, view.filter);
        self.totals.add(view, self.rest.report.logs.len());
        self.rest.add_stretch(&mut log, view, Share::ALL);
    }

    /// Adds a log stretch by stretch, on three threads. A filter that picks work needs all of it in memory.
    pub fn add_survey(
        &mut self,
        survey: Survey,
        filter: &Filter,
        check: &mut FilterCheck,
    ) -> Result<(), Error> {
        let Survey { outline, rest: second_reading } = survey;
        if filter.picks_work() {
            let trace = second_reading.whole(&outline)?;
            let view = View::new(&trace, filter);
            check.add(&view);
            self.add(&view);
            return Ok(());
        }
        check.add_outline(&outline, filter);
        let mut log = OpenLog::new(Whole::of_outline(&outline, filter), &outline.info, filter);
        let Self { totals, rest } = self;
        let number = rest.report.logs.len();
        let [(to_totals, loaded), (to_rest, totalled)] = [(); 2].map(|()| mpsc::sync_channel(2));
        thread::scope(|scope| {
            scope.spawn(move || {
                loaded.into_iter().try_for_each(|it: Loaded| {
                    totals.add(&View::unattributed(&it.trace, filter), number);
                    to_rest.send(it).ok()
                })
            });
            scope.spawn(move || {
                let mut habits = Habits::default();
                for Loaded { trace, steps, share } in totalled {
                    let view = View::of_stretch(&trace, filter, steps, &mut habits);
                    check.add(&view);
                    rest.add_stretch(&mut log, &view, share);
                }
            });
            stretches::load_each(second_reading.stretches(&outline, filter)?, &outline, move |it| {
                to_totals.send(it).is_ok()
            })
        })
    }

    pub fn finish(self) -> Report {
        let Self { totals, rest: Rest { mut report, ranges } } = self;
        totals.finish(&mut report);
        report.ranges = ranges.finish();
        report.findings = findings::ranked(report.findings);
        let Coverage { operations_without_call, levels, .. } = &report.coverage;
        let unmatched = operations_without_call.iter().filter(|(why, _)| **why != NoCall::Level);
        report.operations_without_call = Some(unmatched.map(|(_, count)| count).sum())
            .filter(|&count| count > 0 || levels.last() > Some(&Level::Gpu));
        report
    }
}

impl Rest {
    fn add_stretch(&mut self, open: &mut OpenLog, view: &View, share: Share) {
        let (trace, log) = (view.trace, self.report.logs.len());
        self.report.coverage.add(view, &open.captures, &mut open.uncalled);
        self.ranges.add_stretch(view, share.host);
        open.steps.add(view, share.host, log);
        let host = Host::of(trace);
        open.devices.values_mut().for_each(|device| device.add(view, &host, share.devices, log));
        if share.host.end_ns == u64::MAX {
            self.end_log(open, view, log);
        }
    }

    fn end_log(&mut self, open: &mut OpenLog, view: &View, log: usize) {
        let report = &mut self.report;
        report.logs.push(view.trace.info().clone());
        report.coverage.end_log(&view.trace.info, mem::take(&mut open.uncalled));
        report.findings.extend(findings::among_steps(&open.steps.rows));
        report.steps.append(&mut open.steps.rows);
        for device in mem::take(&mut open.devices).into_values() {
            let (row, findings, gaps) = device.finish(view, log);
            report.devices.push(row);
            report.findings.extend(findings);
            report.gaps.extend(gaps);
            idle::keep_longest(&mut report.gaps);
        }
    }
}
