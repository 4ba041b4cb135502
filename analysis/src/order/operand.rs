//! Finds the operation that a user means.

use super::Subject;
use crate::filter::listed;
use crate::trace::{IDS_PER_LOG, Job, NamedJob, Operation, Trace};
use crate::{NoMatch, names};
use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::str::FromStr;

/// An operation, by its [id](crate::operation_id), or as `NAME` or `NAME#3`: the first or third launch of a name.
/// `2:NAME#3` is that of rank 2.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Operand {
    Id(u64),
    Name(String, NonZeroUsize),
    OfRank(u32, Box<Operand>),
}

impl FromStr for Operand {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let is_number =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let typed = typed.trim();
        if let Some((rank, rest)) = typed.split_once(':')
            && let Ok(rank) = rank.to_lowercase().trim_start_matches("rank").trim().parse()
            && !rest.starts_with(':')
        {
            return match rest.parse()? {
                name @ Self::Name(..) => Ok(Self::OfRank(rank, name.into())),
                _ => Err("a name goes after the rank; an id needs no rank"),
            };
        }
        match typed.rsplit_once('#').filter(|(_, number)| is_number(number.trim())) {
            Some(("", _)) => Err("a name goes before the #; an id has none"),
            Some((name, number)) => {
                let number = number.trim().parse().map_err(|_| "launches are counted from #1")?;
                Ok(Self::Name(name.trim().into(), number))
            }
            None if is_number(typed) => {
                typed.parse().map(Self::Id).map_err(|_| "no id is that large")
            }
            None if typed.is_empty() => {
                Err("give a kernel's name, NAME#3 for its third launch, or an id from dump")
            }
            None => Ok(Self::Name(typed.into(), NonZeroUsize::MIN)),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Found<'a> {
    pub log: usize,
    pub trace: &'a Trace,
    pub operation: &'a Operation,
}

fn forms_of(job: &NamedJob) -> Vec<String> {
    let short = names::shortened(&job.readable_name);
    let function = short.split('<').next().unwrap_or_default().into();
    let mut forms = vec![job.readable_name.clone(), names::bare(&short), function, short];
    match &job.job {
        Job::Kernel(name) => forms.extend(name.as_ref().map(|name| name.to_text().into())),
        Job::Copy { direction, source, destination } => {
            forms.extend(["copy".into(), "memcpy".into(), direction.to_string()]);
            forms.extend(
                [source, destination].map(|memory| format!("{} ({memory})", job.readable_name)),
            );
        }
        Job::Graph(_) => forms.push("graph".into()),
        Job::Memset(_) => {}
    }
    forms
}

impl Operand {
    /// Whether it can be in the log with this [number](Trace::read) and rank.
    pub fn may_be_in(&self, number: usize, rank: Option<u32>) -> bool {
        match *self {
            Self::Id(id) => id / IDS_PER_LOG == number as u64,
            Self::Name(..) => true,
            Self::OfRank(own, _) => rank == Some(own),
        }
    }

    pub(super) fn find<'a>(&self, traces: &[&'a Trace]) -> Result<(Found<'a>, Subject), NoMatch> {
        let (log, id, name, fitting) = match *self {
            Self::OfRank(rank, ref name) => {
                let (logs, own): (Vec<_>, Vec<_>) = traces
                    .iter()
                    .enumerate()
                    .filter(|(_, it)| it.info.rank() == Some(rank))
                    .unzip();
                if logs.is_empty() {
                    return Err(NoMatch(format!("no log has the rank {rank}")));
                }
                let (found, subject) = name
                    .find(&own)
                    .map_err(|NoMatch(why)| NoMatch(format!("rank {rank}: {why}")))?;
                return Ok((
                    Found { log: logs[found.log], ..found },
                    Subject { log: logs[found.log], ..subject },
                ));
            }
            Self::Id(id) => {
                let has_it = |(log, trace): (usize, &&'a Trace)| {
                    Some((log, trace.job(trace.operations.iter().find(|it| it.id == id)?)))
                };
                let hint = if id >= IDS_PER_LOG { "; give the same logs as to dump" } else { "" };
                let missing = || {
                    NoMatch(format!(
                        "no operation in the windows that were read has the id {id}{hint}"
                    ))
                };
                let (log, job) = traces.iter().enumerate().find_map(has_it).ok_or_else(missing)?;
                let name = names::shortened(&job.readable_name);
                (log, Some(id), name.clone(), jobs_named(&name, &traces[log..=log])?.1)
            }
            Self::Name(ref name, _) => {
                let mut forms =
                    traces.iter().flat_map(|trace| trace.jobs.iter()).flat_map(forms_of);
                let name = if forms.any(|form| names::is_typed_as(&form, name)) {
                    name.clone()
                } else {
                    completed(name, traces)?
                };
                let (log, fitting) = jobs_named(&name, traces)?;
                (log, None, name, fitting)
            }
        };
        let trace = traces[log];
        let mut launches: Vec<_> =
            trace.operations.iter().filter(|it| fitting[trace.shape(it).job as usize]).collect();
        // Those without a call have their place too.
        launches.sort_by_key(|it| (trace.shape(it).window, it.correlation));
        let occurrences = launches.len() as u64;
        let number = if let Self::Name(_, number) = self { number.get() } else { 0 };
        let (operation, occurrence) = launches
            .into_iter()
            .zip(1..)
            .find(|&(operation, count)| Some(operation.id) == id || count == number as u64)
            .ok_or_else(|| {
                NoMatch(format!("there is no {name}#{number}; the last is #{occurrences}"))
            })?;
        let subject =
            Subject { log, name, occurrence, occurrences, launch: trace.describe(operation) };
        Ok((Found { log, trace, operation }, subject))
    }
}

/// The one trace that has this name, and which of its jobs have it.
fn jobs_named(name: &str, traces: &[&Trace]) -> Result<(usize, Vec<bool>), NoMatch> {
    let forms: Vec<Vec<_>> =
        traces.iter().map(|trace| trace.jobs.iter().map(forms_of).collect()).collect();
    // Two kernels can differ in letter case alone.
    let is_exact = forms.iter().flatten().flatten().any(|form| form == name);
    let fits = |form: &String| if is_exact { form == name } else { names::is_typed_as(form, name) };
    let fitting = forms
        .iter()
        .map(|jobs| jobs.iter().map(|forms| forms.iter().any(fits)).collect::<Vec<_>>());
    let mut fitting: Vec<_> =
        fitting.enumerate().filter(|(_, jobs)| jobs.contains(&true)).collect();
    match fitting.len() {
        1 => Ok(fitting.remove(0)),
        logs => Err(NoMatch(format!(
            "{name:?} ran in {logs} processes; put a rank in front, as in 0:{name}, or name one file, or give an id from dump"
        ))),
    }
}

/// The one name that contains this part.
fn completed(part: &str, traces: &[&Trace]) -> Result<String, NoMatch> {
    let all: BTreeSet<_> = traces
        .iter()
        .flat_map(|trace| trace.jobs.iter())
        .map(|job| names::bare(&job.readable_name))
        .collect();
    let wanted = part.trim_end_matches("...").to_lowercase();
    let like: Vec<_> = all.iter().filter(|name| name.to_lowercase().contains(&wanted)).collect();
    let is_digit = |letter: char| letter.is_ascii_digit();
    let cuts_a_number = |name: &str| {
        part.ends_with(is_digit)
            && name.split_once(&wanted).is_some_and(|(_, rest)| rest.starts_with(is_digit))
    };
    let (opening, names) = match like[..] {
        // `layer1` is no short form of `layer12`.
        [only] if !cuts_a_number(&only.to_lowercase()) => return Ok(only.clone()),
        [] => ("the names are", all.iter().collect()),
        _ => ("these contain it", like),
    };
    Err(NoMatch(format!(
        "no operation is named {part:?}; {opening}: {}",
        listed(names.iter().map(|it| names::for_list(it)))
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_counts_launches_only_at_the_end() {
        let name =
            |name: &str, number| Ok(Operand::Name(name.into(), NonZeroUsize::new(number).unwrap()));
        assert_eq!(" gemm # 3 ".parse(), name("gemm", 3));
        assert_eq!("f<{lambda()#3}>".parse(), name("f<{lambda()#3}>", 1));
        assert_eq!(
            "Rank 2 : a::b#3".parse(),
            name("a::b", 3).map(|it| Operand::OfRank(2, it.into()))
        );
        assert_eq!("rank2::b".parse(), name("rank2::b", 1));
        assert_eq!("17".parse(), Ok(Operand::Id(17)));
        assert!(
            ["gemm#0", "1:", "1:17", "#4", " ", "99999999999999999999"]
                .iter()
                .all(|it| it.parse::<Operand>().is_err())
        );
    }
}
