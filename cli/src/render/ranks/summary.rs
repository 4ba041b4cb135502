//! The sentences of `cuwake ranks`.

use crate::render::style::{Style, named_logs};
use crate::render::text::{self, counted, number, share, time};
use crate::render::{clocks, warnings};
use cuwake_analysis::{
    Ambiguity, Cause, ExtraTime, MatchFailure, Membership, Method, Property, Ranks, Straggler,
    Variant,
};
use cuwake_format::Level;
use std::collections::BTreeSet;

pub fn processes(ranks: &Ranks) -> String {
    let Membership { world_size, observed, .. } = &ranks.membership;
    let hosts =
        BTreeSet::from_iter(ranks.logs.iter().filter_map(|log| Some(&log.process.as_ref()?.host)));
    let which = match world_size {
        _ if observed.is_empty() => ", without ranks".into(),
        Some(size) => format!(": {} of {}", text::ranks(observed), number((*size).into())),
        None => format!(": {}", text::ranks(observed)),
    };
    let hosts = match hosts.iter().any(|&it| it == cuwake_format::Process::UNKNOWN_HOST) {
        true => String::new(),
        false => format!(" on {}", counted(hosts.len() as u64, "host", "hosts")),
    };
    format!("{}{hosts}{which}", counted(ranks.logs.len() as u64, "process", "processes"))
}

/// A rank that has no log may be the one that the others wait for.
pub fn missing_ranks(
    Membership { world_size, missing, missing_count, .. }: &Membership,
) -> Option<String> {
    let of = world_size.map(|size| format!(" of {size}")).unwrap_or_default();
    (*missing_count > 0).then(|| {
        format!("there is no log for {missing_count}{of} ranks: {}", text::number_ranges(missing))
    })
}

pub fn differences(ranks: &Ranks) -> impl Iterator<Item = String> {
    ranks.differences.chunk_by(|a, b| a.property == b.property).map(|variants| {
        let describe = |Variant { property, value, logs, .. }: &Variant| {
            let release = value
                .parse()
                .ok()
                .filter(|_| *property == Property::Cupti)
                .map(text::cupti_version);
            format!("{} in {}", release.as_ref().unwrap_or(value), named_logs(&ranks.logs, logs))
        };
        let property = match variants[0].property {
            Property::Gpu => "GPU",
            Property::Driver => "driver",
            Property::Runtime => "CUDA runtime",
            _ => "CUPTI",
        };
        format!(
            "The {property} differs: {}",
            Vec::from_iter(variants.iter().map(describe)).join("; ")
        )
    })
}

/// Returns each verdict together with its explanation.
pub fn verdicts(ranks: &Ranks, style: &Style) -> Vec<(String, String)> {
    const UNKNOWN: &str = "These logs cannot show whether there is a straggler.";
    let complete = counted(ranks.collectives.complete, "collective", "collectives");
    let (verdict, detail) = match ranks.stragglers[..] {
        [_, ..] => return ranks.stragglers.iter().map(|it| straggler(it, ranks, style)).collect(),
        [] if ranks.compared => (
            "No straggler was found.",
            format!(
                "Over {complete}, no rank was repeatedly late by more than both the noise and 3% of the time."
            ),
        ),
        [] if ranks.logs.len() == 1 => {
            (UNKNOWN, "Finding one requires the logs of at least two ranks.".into())
        }
        [] => (
            UNKNOWN,
            "Finding one requires five consecutive all-reduces, all-gathers or reduce-scatters \
             that are matched on all their ranks, within the selected capture windows and steps."
                .into(),
        ),
    };
    vec![(verdict.into(), detail)]
}

fn straggler(it: &Straggler, ranks: &Ranks, style: &Style) -> (String, String) {
    let (unit, each_ns) =
        it.per_step_ns.map_or(("collective", it.per_collective_ns), |it| ("step", it));
    let each = |total_ns: i64| {
        let extra_ns = (total_ns as f64 * each_ns as f64 / it.late_ns as f64) as i64;
        format!("{} {}", time(extra_ns.unsigned_abs()), if extra_ns < 0 { "less" } else { "more" })
    };
    let has_calls = ranks.logs[it.log].windows.iter().any(|it| it.window.level > Level::Gpu);
    let cause = match it.cause {
        Cause::Kernels => "Its kernels are slow",
        Cause::Copies => "Its copies are slow",
        Cause::Host => "Its host is slow",
        _ if has_calls => {
            "Its GPU is idle although work has been launched, as happens when another process is \
             using it"
        }
        _ => "Its GPU is idle, and level gpu does not record enough to show why",
    };
    let ExtraTime { kernels, copies, host, idle, .. } = it.extra_ns;
    let verdict = format!(
        "The other ranks {}wait for {}, {}{} per {unit} ({} of the time). {cause}.",
        if it.steady { "" } else { "sometimes " },
        style.process(it.log).map_or("it", String::as_str),
        if it.steady { "by " } else { "on average by " },
        time(each_ns),
        share(it.late_ns, it.of_ns),
    );
    let detail = format!(
        "Per {unit}, compared with the median rank, its GPU spends {} in kernels, {} in copies, \
         {} idle with nothing launched, and {} idle for other reasons.",
        each(kernels),
        each(copies),
        each(host),
        each(idle)
    );
    (verdict, detail)
}

pub fn limits(ranks: &Ranks, style: &Style) -> Vec<String> {
    let name = |log: usize| named_logs(&ranks.logs, &[log]);
    let missing = missing_ranks(&ranks.membership)
        .map(|it| format!("{it}; the other ranks may be waiting for them"));
    let contradicted = ranks
        .clocks
        .iter()
        .filter_map(|it| Some((it.log, it.offset.contradiction?)))
        .filter(|(_, it)| !ranks.other_contradictions.contains(it));
    let contradictions = contradicted.take(style.few_rows).map(|(log, it)| {
        format!(
            "the evidence about the clock of {} is contradictory: {}",
            name(log),
            clocks::contradiction(it)
        )
    });
    let failures =
        ranks.collectives.failures.iter().take(style.few_rows).map(|failure| match *failure {
            MatchFailure::Mismatch { communicator, sequence, logs: [one, other] } => {
                format!(
                    "{} and {} made different calls for collective {sequence} of communicator \
                     {communicator}, so no later collective is matched",
                    name(one),
                    name(other)
                )
            }
            MatchFailure::SeveralRanksInOneProcess { communicator, log } => format!(
                "communicator {communicator} is not matched, because {} holds several of its \
                 ranks",
                name(log)
            ),
            MatchFailure::NothingInCommon { communicator } => format!(
                "no collective of communicator {communicator} is inside the capture windows of \
                 all its ranks"
            ),
            MatchFailure::Unrecorded { ref logs } => format!(
                "{} recorded no collectives, so the other ranks may be waiting for work that is \
                 not in the logs",
                named_logs(&ranks.logs, logs)
            ),
            MatchFailure::Unnumbered { kernels, because } => format!(
                "{} not matched: the log does not name the communicator, and matching by order \
                 is not possible because {}",
                counted(kernels, "collective kernel is", "collective kernels are"),
                ambiguity(because)
            ),
            MatchFailure::Impossible { collectives } => format!(
                "{} left out for ending on one rank before starting on another rank of the same \
                 host; the logs may be from different runs, or --device-allowance may be too \
                 small",
                counted(collectives, "matched collective is", "matched collectives are")
            ),
            _ => "some collectives are not matched".into(),
        });
    let assumed = match ranks.collectives.method {
        Some(Method::OrderAssumed) => Some(warnings::COMMUNICATOR_ASSUMED),
        Some(Method::Inferred) => Some(warnings::GROUPS_INFERRED),
        _ => None,
    };
    let steps = (!ranks.steps_agree && !ranks.steps.is_empty()).then_some(
        "the ranks number their steps differently, because their capture windows opened at \
         different steps",
    );
    let is_repeated =
        ranks.ranks.windows(2).any(|pair| pair[0].rank.is_some() && pair[0].rank == pair[1].rank);
    let repeated =
        is_repeated.then_some("several logs have the same rank, and may be from more than one run");
    let others = ranks.other_contradictions.iter().map(|&it| {
        format!(
            "the evidence about a clock server or the time services is contradictory: {}",
            clocks::contradiction(it)
        )
    });
    let plain = warnings::mixed_logs(&ranks.logs)
        .or(repeated)
        .into_iter()
        .chain(assumed)
        .chain(steps)
        .map(Into::into);
    missing.into_iter().chain(others).chain(contradictions).chain(failures).chain(plain).collect()
}

fn ambiguity(because: Ambiguity) -> &'static str {
    match because {
        Ambiguity::NotWhole => "a log has capture windows or losses",
        Ambiguity::Communicators => "there may be several communicators",
        Ambiguity::Ranks => "not every log has a rank of its own",
        _ => "the ranks ran different sequences of kernels",
    }
}
