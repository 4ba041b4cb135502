//! Builds a report from one log after another.

use super::code::CodeTotalsBuilder;
use super::coverage::{Coverage, NoCall, Unmatched};
use super::devices::Device;
use super::estimates::Estimator;
use super::findings::{HostTime, LogDetectors};
use super::host::Host;
use super::profile::ProfileBuilder;
use super::steps::{self, Steps};
use super::telemetry::TelemetryTotals;
use super::totals::Totals;
use super::{RangeTotals, Report, findings};
use super::{earlier, idle};
use crate::query::clocks::Tolerance;
use crate::query::ranks::{RankLog, Ranks};
use crate::query::timeline::TimelineBuilder;
use crate::read::{Error, IndexedLog, Pass, Trace};
use crate::scope::{Filter, FilterCheck, Scope, View, device_periods};
use cuwake_format::Level;
use std::sync::mpsc;
use std::{mem, thread};

/// Builds a [`Report`].
pub struct ReportBuilder {
    report: Report,
    totals: Totals,
    code: CodeTotalsBuilder,
    ranges: RangeTotals,
    slices_per_log: Option<usize>,
    /// If stragglers are looked for, the logs that have collectives, each with its index.
    ranks: Option<Vec<((usize, HostTime), RankLog)>>,
    finds_stalls: bool,
}

/// The state that lasts from one trace of a log to the next.
struct OpenLog {
    number: usize,
    /// Those that have a period.
    devices: Vec<Device>,
    unmatched: Unmatched,
    steps: Steps,
    telemetry: TelemetryTotals,
    detectors: LogDetectors,
    profile: Option<ProfileBuilder>,
    estimator: Option<Estimator>,
}

impl Default for ReportBuilder {
    fn default() -> Self {
        let report = Report { coverage: Coverage::new(), ..Report::default() };
        let (totals, code, ranges) = Default::default();
        Self { report, totals, code, ranges, slices_per_log: None, ranks: None, finds_stalls: true }
    }
}

impl ReportBuilder {
    /// Also builds a timeline and a profile, with at most about this many slices for each log.
    pub fn with_timeline(self, slices_per_log: usize) -> Self {
        Self { slices_per_log: Some(slices_per_log), ..self }
    }

    /// Also looks for a rank that the others wait for. That takes one more pass over each log that has collectives.
    pub fn with_stragglers(self) -> Self {
        Self { ranks: Some(Vec::new()), ..self }
    }

    /// For a process that asks about its own log. It has launched nothing since, but it has not stalled.
    pub fn without_stalls(self) -> Self {
        Self { finds_stalls: false, ..self }
    }

    /// Reads a log on three threads: one joins, one adds up the totals, and one follows the devices and ranges.
    pub fn add(
        &mut self,
        log: &IndexedLog,
        filter: &Filter,
        check: &mut FilterCheck,
    ) -> Result<(), Error> {
        let Self { report, totals, code, ranges, slices_per_log, ranks, finds_stalls } = self;
        let mut host_time = HostTime::default();
        let (number, summary) = (report.logs.len(), log.summary());
        let periods = device_periods(log, filter)?.into_iter().filter(|it| it.1.total_ns() > 0);
        let mut open = OpenLog {
            number,
            devices: periods.map(|(id, period)| Device::new(id, period, summary, filter)).collect(),
            unmatched: Unmatched::default(),
            steps: Steps::new(
                summary
                    .steady_from_ns()
                    .filter(|_| filter.time.is_none() && filter.steps.is_none()),
            ),
            telemetry: TelemetryTotals::default(),
            estimator: Estimator::new(log.info(), filter),
            detectors: LogDetectors::new(summary, filter, *finds_stalls),
            profile: slices_per_log.map(|slices| ProfileBuilder::new(slices / 2)),
        };
        let mut timeline = slices_per_log.map(TimelineBuilder::new);
        let with_earlier = Filter { keeps_earlier: true, ..filter.clone() };
        let (sender, receiver) = mpsc::sync_channel::<Trace>(2);
        thread::scope(|threads| {
            let host_time = &mut host_time;
            threads.spawn(|| {
                let mut scope = Scope::new(filter);
                for trace in receiver {
                    let view = scope.view(&trace);
                    check.add(&view);
                    ranges.add(&view);
                    open.add(&view, report);
                }
            });
            let (mut scope, timeline) = (Scope::without_attribution(filter), &mut timeline);
            let mut shown = Scope::without_attribution(&with_earlier);
            let pass = Pass { time: filter.seek_time(summary), carries_over: true };
            log.for_each_trace(pass, move |trace| {
                let view = scope.view(&trace);
                totals.add(&view, number);
                code.add(&view);
                host_time.add(&trace);
                if let Some(timeline) = timeline {
                    timeline.add(&shown.view(&trace));
                }
                // The receiver is gone only after a panic, which the scope passes on.
                _ = sender.send(trace);
            })
        })?;
        timeline
            .into_iter()
            .for_each(|timeline| timeline.finish(number, log.info(), &mut report.timeline));
        let communicates =
            report.devices.iter().any(|it| it.log == number && it.communication_ns > 0);
        if let Some(ranks) = ranks.as_mut().filter(|_| communicates && !filter.narrows()) {
            ranks.push((
                (number, host_time),
                RankLog::read(log, filter, &mut FilterCheck::default())?,
            ));
        }
        Ok(())
    }

    pub fn finish(self) -> Report {
        let Self { mut report, totals, code, ranges, ranks, .. } = self;
        totals.finish(&mut report);
        code.finish(&mut report);
        report.ranges = ranges.finish();
        report.findings.extend(findings::of_telemetry(&report));
        let (logs, ranks): (Vec<_>, _) = ranks.into_iter().flatten().unzip();
        let ranks = Ranks::of(ranks, Tolerance::default());
        report.findings.extend(findings::among_ranks(&ranks, &logs, &report.findings));
        report.findings = findings::ranked(report.findings);
        report.healthy = findings::is_healthy(&report.findings, report.devices.len())
            && report.logs.iter().all(|it| it.fault.is_none())
            && report.devices.iter().all(|it| it.complete);
        let Coverage { operations_without_call, levels, .. } = &report.coverage;
        let unmatched = operations_without_call.iter().filter(|(why, _)| **why != NoCall::Level);
        report.operations_without_call = Some(unmatched.map(|(_, count)| count).sum())
            .filter(|&count| count > 0 || levels.last() > Some(&Level::Gpu));
        report
    }
}

impl OpenLog {
    fn add(&mut self, view: &View, report: &mut Report) {
        let (trace, log) = (view.trace, self.number);
        report.coverage.add(view, &mut self.unmatched);
        self.steps.add(view, log);
        self.telemetry.add(view, log);
        self.detectors.add(view);
        self.estimator.iter_mut().for_each(|estimator| estimator.add(view));
        let host = Host::of(trace, self.profile.is_some());
        for device in &mut self.devices {
            device.add(view, &host, log);
            let (id, idle) = device.take_idle();
            self.profile.iter_mut().for_each(|profile| profile.add_idle(id, &idle));
        }
        self.profile.iter_mut().for_each(|profile| profile.add(view));
        earlier::add(view, log, &mut report.begun_earlier);
        if !trace.is_last() {
            return;
        }
        if let Some((rows, resolution_ns)) = self.profile.take().map(|it| it.finish(trace, log)) {
            report.profile.extend(rows);
            report.profile_resolution_ns = report.profile_resolution_ns.max(resolution_ns);
        }
        if let Some(estimator) = self.estimator.take() {
            estimator.finish(&trace.types, report.sampled.get_or_insert_default());
        }
        report.logs.push((*trace.info).clone());
        report.coverage.end_log(&trace.info, &self.unmatched);
        let mut gaps = Vec::new();
        for device in self.devices.drain(..) {
            gaps.extend(device.finish(view, log, report));
        }
        steps::explain_slow(&mut self.steps.rows, &gaps);
        report.findings.extend(findings::among_steps(&self.steps.rows));
        report.findings.extend(self.detectors.finish(view, log, &self.steps.rows));
        report.telemetry.extend(mem::take(&mut self.telemetry.0).into_values());
        report.steps.append(&mut self.steps.rows);
        report.gaps.append(&mut gaps);
        idle::keep_longest(&mut report.gaps);
    }
}
