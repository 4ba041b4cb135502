//! The output of `cuwake order`.

use crate::render::document::Document;
use crate::render::style::Style;
use crate::render::text::{self, time};
use crate::render::warnings;
use cuwake_analysis::{
    Basis, Caveat, Edge, Info, Limitation, Node, Order, Reason, Subject, Verdict,
};
use cuwake_format::{Level, StreamId};
use serde::Serialize;
use std::io;
use std::io::Write;

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    order: &'a Order,
    /// The answer as it is printed.
    text: Vec<String>,
    logs: &'a [Info],
}

pub fn write(
    out: &mut impl Write,
    order: &Order,
    logs: &[Info],
    warning: Option<String>,
    style: &Style,
    is_json: bool,
) -> io::Result<()> {
    let (verdict, gap) = (verdict(order, style), gap(order));
    let steps: Vec<_> = order.evidence.iter().map(|edge| step(edge, style)).collect();
    let limitations: Vec<_> = order.limitations.iter().map(|&it| limitation(it)).collect();
    if is_json {
        let text = [verdict].into_iter().chain(gap).chain(steps).chain(limitations).collect();
        return warnings::write_json(out, &Json { order, text, logs }, logs, warning);
    }
    let mut document = Document::default();
    document.warnings(warnings::losses_first(logs));
    [verdict].into_iter().chain(gap).for_each(|line| document.line(line));
    let cells = |(letter, subject): (&str, &Subject)| {
        let Subject { log, launch, occurrence, occurrences, .. } = subject;
        let count = if *occurrences > 1 {
            format!("#{occurrence} of {}", text::number(*occurrences))
        } else {
            String::new()
        };
        let start = launch.start_ns.map_or("-".into(), |it| style.origin.at(it.get()));
        let name = style.in_log(*log, style.kernel(&launch.readable_name));
        vec![
            letter.into(),
            launch.id.to_string(),
            start,
            text::duration(launch.device_ns),
            launch.device.to_string(),
            launch.stream.to_string(),
            count,
            name,
        ]
    };
    document.table(
        &["", "id", "start", "duration", "device", "stream", "launch", "operation"],
        [("A", &order.a), ("B", &order.b)].map(cells),
    );
    for (title, lines) in [("Evidence", steps), ("Limits", limitations)]
        .into_iter()
        .filter(|(_, lines)| !lines.is_empty())
    {
        document.heading(title, "");
        lines.into_iter().for_each(|line| document.point(line));
    }
    document.write(out, style.full_names)
}

fn verdict(order: &Order, style: &Style) -> String {
    let [a, b] =
        [&order.a, &order.b].map(|Subject { log, name, occurrence, occurrences, .. }| {
            let launch = if *occurrences == 1 { String::new() } else { format!("#{occurrence}") };
            let process = style
                .process(*log)
                .filter(|_| order.a.log != order.b.log)
                .map(|it| format!(" of {it}"));
            format!("{}{launch}{}", style.short_name(name), process.unwrap_or_default())
        });
    let how = match order.basis {
        Basis::Dependency if order.evidence.iter().any(|edge| edge.caveat.is_some()) => {
            "because of a dependency that is partly inferred from the timestamps"
        }
        Basis::Dependency => "because of a dependency",
        _ => {
            "according to the timestamps only. The log shows no dependency, so another run may \
             differ"
        }
    };
    // An untimed operation is not known to have run.
    let [finished, began] = if order.limitations.contains(&Limitation::Untimed) {
        ["has to finish", "can begin"]
    } else {
        ["finished", "began"]
    };
    match order.verdict {
        Verdict::Before => format!("before: {a} {finished} before {b} {began}, {how}."),
        Verdict::After => format!("after: {b} {finished} before {a} {began}, {how}."),
        Verdict::Overlapping => {
            format!("overlapping: {a} and {b} ran at the same time, according to the timestamps.")
        }
        Verdict::Unknown => {
            format!("unknown: the log does not show whether {a} finished before {b} began.")
        }
    }
}

fn gap(order: &Order) -> Option<String> {
    let (uncertainty_ns, min, max) = (order.uncertainty_ns?, order.gap_ns.min?, order.gap_ns.max?);
    let signed = |time_ns| text::signed_time(time_ns).trim_start_matches('+').to_owned();
    let clocks = format!("because their clocks may differ by {}", time(uncertainty_ns));
    let (a, b) = (&order.a.launch, &order.b.launch);
    let shared_ns = max.unsigned_abs().min(a.device_ns.min(b.device_ns)?);
    let (least, most) = (order.difference_ns.min?, order.difference_ns.max?);
    Some(match (order.verdict, uncertainty_ns) {
        (Verdict::Overlapping, 0) => {
            format!("They overlap by {}, measured on a single device's clock.", time(shared_ns))
        }
        (Verdict::Overlapping, _) => {
            format!("They overlap by at least {}, {clocks}.", time(shared_ns))
        }
        (Verdict::Unknown, 0) => {
            "One ends and the other starts within the same tick of the device's clock.".into()
        }
        (Verdict::Unknown, _) if order.a.log != order.b.log => {
            format!(
                "The start of B minus the end of A is between {} and {}, {clocks}.",
                signed(least),
                signed(most)
            )
        }
        (_, 0) => format!("The gap is {}, measured on a single device's clock.", signed(max)),
        _ => format!("The gap is between {} and {}, {clocks}.", signed(min), signed(max)),
    })
}

fn step(Edge { from, to, reason, stream: shared, caveat, .. }: &Edge, style: &Style) -> String {
    let process = |node: &Node| style.process(node.log).map_or("", String::as_str);
    let name = |node: &Node| match (node.id, node.event) {
        (Some(_), _) => style.short_name(&node.name),
        (_, Some(event)) => format!("{} (event {event})", node.name),
        _ => node.name.clone(),
    };
    let in_stream = |stream: Option<StreamId>| {
        stream.map(|stream| format!(" in stream {stream}")).unwrap_or_default()
    };
    let (first, second, here, there) =
        (name(from), name(to), in_stream(*shared), in_stream(to.stream));
    let first = if from.stream.is_some() && shared.is_some_and(|it| from.stream != Some(it)) {
        format!("the graph of {first}")
    } else {
        first
    };
    let link = match reason {
        Reason::StreamOrder if to.stream.is_some() && to.stream != *shared => {
            format!("{first} comes before the graph of {second}{here}")
        }
        Reason::StreamOrder => format!("{first} comes before {second}{here}"),
        Reason::EventWait => format!("{second}{there} waits for that recording of the event"),
        Reason::ValueWait => format!("{second}{there} waits for the value that {first} writes"),
        Reason::DefaultStream => format!(
            "{second}{there} waits for {first}{here}, because the legacy default stream \
             synchronises with blocking streams"
        ),
        Reason::HostWait => format!("{second} waited for {first}{here} and returned successfully"),
        Reason::Collective => format!(
            "{second} cannot end in {} before it has begun in {}",
            process(to),
            process(from)
        ),
        _ => format!("the same thread then made the call for {second}"),
    };
    caveat.map_or_else(
        || link.clone(),
        |it| format!("{link}. This is inferred from the timestamps, because {}", unrecorded(it)),
    )
}

fn unrecorded(caveat: Caveat) -> &'static str {
    match caveat {
        Caveat::GraphEdges => "the edges of a graph are not recorded",
        Caveat::ExtendedLaunch => {
            "an extended launch may be allowed to overlap the kernel before it"
        }
        Caveat::RacingThreads => "two threads were launching at the same time",
        Caveat::OneCall => "a single call launched both",
        Caveat::LatestRecording => {
            "this version of CUPTI does not say which recording of an event a wait is for"
        }
        Caveat::OtherWriters => "a kernel, a copy or the host could also have written that value",
        _ => "a call is not in the log",
    }
}

fn limitation(limitation: Limitation) -> String {
    match limitation {
        Limitation::LevelTooLow { level, needed } => {
            let unseen = if needed == Level::Full {
                "events and waits"
            } else {
                "queries, and one of those succeeded between the two operations"
            };
            return format!(
                "Level {level} does not record dependencies through {unseen}. Record with \
                 --level {needed}."
            );
        }
        Limitation::MayOverlap { caveat } => {
            return format!(
                "Being in the same stream does not prove their order, because {}.",
                unrecorded(caveat)
            );
        }
        Limitation::RecordsMissing => {
            "A dependency may be hidden in lost records, or between capture windows."
        }
        Limitation::UnknownWait => {
            "A stream waits for a semaphore, a value in memory or an event, and the \
             log does not show what ends that wait."
        }
        Limitation::StreamTypeUnknown => {
            "The log does not say whether one of the streams is blocking, so the rules of the \
             default stream were not applied to it."
        }
        Limitation::Contradicted => {
            "The calls imply a different order than the timestamps show, so no dependency is \
             reported."
        }
        Limitation::Untimed => "One of the operations has no timestamps, and may never have run.",
        Limitation::EstimatedTimes => {
            "The start time of one of the operations is only an estimate, so it cannot prove an \
             order."
        }
        Limitation::ClockSet => {
            "The wall clock was set while one of the operations was launched or ran, so neither \
             the times nor the order of the calls can be trusted."
        }
        Limitation::DifferentProcesses => {
            "The operations are in different processes, and no matched collective of both \
             processes lies between them."
        }
        Limitation::CommunicatorAssumed => return text::sentence(warnings::COMMUNICATOR_ASSUMED),
        Limitation::ClocksContradicted => {
            "The evidence about their clocks is contradictory. Run `cuwake ranks` for the \
             details."
        }
        _ => {
            "The operations are from different hosts or boots, and nothing in the logs relates \
             their clocks."
        }
    }
    .into()
}
