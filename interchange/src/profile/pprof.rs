//! The messages of pprof's `profile.proto` that cuwake writes, with only the fields that it sets.

use cuwake_analysis::names;
use indexmap::IndexSet;
use prost::Message;
use std::collections::BTreeMap;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = 1)]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = 3)]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = 4)]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    strings: Vec<String>,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = 1)]
    name: i64,
    #[prost(int64, tag = 2)]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// The innermost first.
    #[prost(uint64, repeated, tag = 1)]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = 2)]
    values: Vec<i64>,
}

/// It tells pprof not to look for a binary to take names from.
#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(bool, tag = 7)]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    mapping: u64,
    #[prost(message, repeated, tag = 4)]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = 1)]
    function: u64,
    #[prost(int64, tag = 2)]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(int64, tag = 2)]
    name: i64,
    #[prost(int64, tag = 4)]
    file: i64,
}

/// Ids count from 1, and the first string must be empty.
pub(super) fn encode(
    weight: &str,
    stacks: &BTreeMap<Vec<cuwake_analysis::Location>, u64>,
) -> Vec<u8> {
    let (mut strings, mut functions, mut lines) =
        (IndexSet::from([String::new()]), IndexSet::new(), IndexSet::new());
    let mut string = |text: &str| strings.insert_full(text.into()).0 as i64;
    let sample_types = vec![ValueType { name: string(weight), unit: string("nanoseconds") }];
    let samples = stacks.iter().map(|(stack, &time_ns)| {
        let locations = stack.iter().rev().map(|frame| {
            let name = frame.function.as_deref().unwrap_or(names::UNNAMED);
            let name =
                string(&if frame.inferred { format!("{name} [backward]") } else { name.into() });
            let function =
                functions.insert_full((name, string(frame.file.as_deref().unwrap_or_default()))).0;
            lines.insert_full((function as u64 + 1, frame.line.unwrap_or(0))).0 as u64 + 1
        });
        Sample {
            locations: locations.collect(),
            values: vec![time_ns.try_into().unwrap_or(i64::MAX)],
        }
    });
    let samples = samples.collect();
    let location = |((function, line), id): ((_, u32), _)| Location {
        id,
        mapping: 1,
        lines: vec![Line { function, line: line.into() }],
    };
    Profile {
        sample_types,
        samples,
        mappings: vec![Mapping { id: 1, has_functions: true }],
        locations: lines.into_iter().zip(1..).map(location).collect(),
        functions: functions
            .into_iter()
            .zip(1..)
            .map(|((name, file), id)| Function { id, name, file })
            .collect(),
        strings: strings.into_iter().collect(),
    }
    .encode_to_vec()
}
