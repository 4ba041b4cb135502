//! The settings that say when capture windows open.

use crate::parse::{Setting, SettingError, parse};
use std::ffi::{OsStr, OsString};
use std::time::Duration;

pub const CAPTURE: Setting = Setting {
    flag: "capture",
    short: None,
    variable: "CUWAKE_CAPTURE",
    value_name: "TRIGGER",
    help: "Record only capture windows: cuda-profiler-api (from cudaProfilerStart to Stop), \
        nvtx:NAME (each range of that name), or manual (those of `cuwake capture` and of the program's code)",
};

pub const DELAY: Setting = Setting {
    flag: "delay",
    short: None,
    variable: "CUWAKE_DELAY",
    value_name: "TIME",
    help: "Start recording this long after CUDA starts, such as 500ms or 2m",
};

pub const DURATION: Setting = Setting {
    flag: "duration",
    short: None,
    variable: "CUWAKE_DURATION",
    value_name: "TIME",
    help: "Record for this long; the program then continues",
};

pub const EVERY: Setting = Setting {
    flag: "every",
    short: None,
    variable: "CUWAKE_EVERY",
    value_name: "TIME",
    help: "Record for --duration repeatedly at this interval, measured from start to start",
};

pub const SKIP: Setting = Setting {
    flag: "skip",
    short: None,
    variable: "CUWAKE_SKIP",
    value_name: "N",
    help: "Skip the first N ranges or cudaProfilerStart calls",
};

pub const COUNT: Setting = Setting {
    flag: "count",
    short: None,
    variable: "CUWAKE_COUNT",
    value_name: "N",
    help: "Open at most N capture windows, with --capture or --every [default: no limit]",
};

pub const MAX_OVERHEAD: Setting = Setting {
    flag: "max-overhead",
    short: None,
    variable: "CUWAKE_MAX_OVERHEAD",
    value_name: "PERCENT",
    help: "Slow the program by at most about this much, such as 3%, by recording random samples of the run if \
        recording all of it costs more [default: record all of it]",
};

const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Plan {
    #[default]
    WholeRun,
    Timed(Times),
    ProfilerApi(Occurrences),
    Range(String, Occurrences),
    Manual,
    /// As much of the run as adds this share to its time.
    Budget(f64),
    /// The library is only linked, so only code opens windows.
    Code,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Times {
    pub delay: Duration,
    pub duration: Option<Duration>,
    pub every: Option<Duration>,
    pub count: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Occurrences {
    pub skip: u64,
    pub count: Option<u64>,
}

impl Occurrences {
    /// Occurrences are counted from 0.
    pub fn includes(self, occurrence: u64) -> bool {
        occurrence
            .checked_sub(self.skip)
            .is_some_and(|taken| self.count.is_none_or(|count| taken < count))
    }
}

impl Plan {
    pub(crate) fn read(
        lookup: impl Fn(&Setting) -> Option<OsString>,
    ) -> Result<Self, SettingError> {
        let time = |value: &OsStr| parse_duration(&value.to_string_lossy());
        let length = |value: &OsStr| parse_length(&value.to_string_lossy());
        let (delay, duration, every) = (
            parse(&DELAY, &lookup, time)?,
            parse(&DURATION, &lookup, length)?,
            parse(&EVERY, &lookup, length)?,
        );
        let skip = parse(&SKIP, &lookup, |value| number_from(0, value))?;
        let count = parse(&COUNT, &lookup, |value| number_from(1, value))?;
        let occurrences = Occurrences { skip: skip.unwrap_or(0), count };
        let capture = parse(&CAPTURE, &lookup, |value| trigger(value, occurrences))?;

        let budget = parse(&MAX_OVERHEAD, &lookup, |value| parse_budget(&value.to_string_lossy()))?;

        let is_timed = delay.or(duration).or(every).is_some();
        let has_occurrences = matches!(capture, Some(Self::ProfilerApi(_) | Self::Range(..)));
        let conflict = if capture.is_some() && is_timed {
            "--capture cannot be combined with --delay, --duration or --every"
        } else if budget.is_some() && (capture.is_some() || is_timed) {
            "--max-overhead chooses when to record, so it cannot be combined with --capture, --delay, --duration or --every"
        } else if skip.is_some() && !has_occurrences {
            "--skip needs --capture cuda-profiler-api or --capture nvtx:NAME"
        } else if count.is_some() && !has_occurrences && every.is_none() {
            "--count needs --every, --capture cuda-profiler-api or --capture nvtx:NAME"
        } else if every.is_some() && duration.is_none_or(|duration| Some(duration) >= every) {
            "--every needs a --duration that is shorter"
        } else {
            let times = Times { delay: delay.unwrap_or_default(), duration, every, count };
            let timed = is_timed.then_some(Self::Timed(times));
            return Ok(capture.or(timed).or(budget.map(Self::Budget)).unwrap_or_default());
        };
        Err(SettingError::Conflict(conflict))
    }

    pub(crate) fn in_force(&self) -> Vec<(&'static Setting, Option<String>)> {
        let time = |time: Duration| humantime::format_duration(time).to_string();
        let number = |number: u64| number.to_string();
        let counted = |trigger: String, Occurrences { skip, count }| {
            vec![
                (&CAPTURE, Some(trigger)),
                (&SKIP, (skip > 0).then(|| number(skip))),
                (&COUNT, count.map(number)),
            ]
        };
        match *self {
            Self::WholeRun | Self::Code => Vec::new(),
            Self::Timed(Times { delay, duration, every, count }) => vec![
                (&DELAY, Some(time(delay))),
                (&DURATION, duration.map(time)),
                (&EVERY, every.map(time)),
                (&COUNT, count.map(number)),
            ],
            Self::ProfilerApi(occurrences) => counted("cuda-profiler-api".into(), occurrences),
            Self::Range(ref name, occurrences) => counted(format!("nvtx:{name}"), occurrences),
            Self::Budget(share) => vec![(&MAX_OVERHEAD, Some(as_percentage(share)))],
            Self::Manual => counted("manual".into(), Occurrences::default()),
        }
    }
}

/// The error says what the text must be.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // The text is put in lower case, because `2M` would mean two months.
    let duration = humantime::parse_duration(&text.trim().to_lowercase()).ok();
    let duration = duration.filter(|&duration| duration <= LONGEST);
    duration.ok_or_else(|| {
        "a time with its unit, such as 500ms, 5s, 2m or 1h, and a year at most".into()
    })
}

pub fn parse_length(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|length| !length.is_zero())
        .ok_or_else(|| "more than 0".into())
}

/// Returns a fraction. The error says what the text must be.
pub fn parse_percentage(text: &str) -> Result<f64, String> {
    let number = text.trim().strip_suffix('%');
    match number.unwrap_or(text).trim().parse::<f64>() {
        Ok(percent) if number.is_none() && percent > 0.0 && percent < 1.0 => {
            Err("a percentage with its % sign, as this could also be a fraction".into())
        }
        Ok(percent) if (0.0..f64::INFINITY).contains(&percent) => Ok(percent / 100.0),
        _ => Err("a percentage, such as 3% or 0.5%".into()),
    }
}

pub fn as_percentage(fraction: f64) -> String {
    format!("{}%", (fraction * 1e8).round() / 1e6)
}

pub fn parse_budget(text: &str) -> Result<f64, String> {
    Some(parse_percentage(text)?)
        .filter(|share| (0.001..=1.0).contains(share))
        .ok_or_else(|| "a percentage from 0.1% to 100%".into())
}

fn number_from(lowest: u64, value: &OsStr) -> Result<u64, String> {
    let number = value.to_string_lossy().trim().parse().ok();
    number
        .filter(|&number| number >= lowest)
        .ok_or_else(|| format!("a whole number from {lowest} on"))
}

fn trigger(value: &OsStr, occurrences: Occurrences) -> Result<Plan, String> {
    let value = value.to_string_lossy();
    let (kind, name) = value.split_once(':').unwrap_or((&value, ""));
    // Nsight Systems spells it cudaProfilerApi.
    match (kind.trim().to_lowercase().replace(['-', '_'], "").as_str(), name.trim()) {
        ("cudaprofilerapi", "") => Ok(Plan::ProfilerApi(occurrences)),
        ("manual", "") => Ok(Plan::Manual),
        ("nvtx", name) if !name.is_empty() => Ok(Plan::Range(name.into(), occurrences)),
        _ => Err("one of cuda-profiler-api, nvtx:NAME, manual".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(flags: &[(&Setting, &str)]) -> Result<Plan, String> {
        let lookup =
            |asked: &Setting| Some(flags.iter().find(|(setting, _)| *setting == asked)?.1.into());
        Plan::read(lookup).map_err(|error| error.to_string())
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for (typed, milliseconds) in [
            ("500ms", 500),
            (" 5 S\r", 5000),
            ("2M", 120_000),
            ("1.5s", 1500),
            ("1m 30s", 90_000),
            ("2 minutes", 120_000),
            ("0", 0),
        ] {
            assert_eq!(parse_duration(typed), Ok(Duration::from_millis(milliseconds)), "{typed}");
        }
        for typed in ["5", "-5s", "1,5s", "s", "2y", "99999999999999999999999s"] {
            assert!(parse_duration(typed).unwrap_err().contains("with its unit"), "{typed}");
        }
    }

    #[test]
    fn a_range_keeps_the_case_and_colons_of_its_name() {
        assert_eq!(
            plan(&[(&CAPTURE, " NVTX: Model::step ")]),
            Ok(Plan::Range("Model::step".into(), Occurrences::default()))
        );
    }

    #[test]
    fn what_cannot_work_is_refused() {
        for (flags, message) in [
            (&[(&CAPTURE, "nvtx:")][..], "must be one of cuda-profiler-api, nvtx:NAME, manual"),
            (&[(&CAPTURE, "manual"), (&DELAY, "1s")], "cannot be combined"),
            (&[(&CAPTURE, "manual"), (&COUNT, "1")], "--count needs"),
            (&[(&SKIP, "1")], "--skip needs"),
            (&[(&EVERY, "1m")], "needs a --duration"),
            (&[(&EVERY, "1m"), (&DURATION, "60s")], "that is shorter"),
            (&[(&DURATION, "0s")], "more than 0"),
            (&[(&CAPTURE, "nvtx:a"), (&COUNT, "0")], "from 1 on"),
        ] {
            assert!(plan(flags).unwrap_err().contains(message), "{message}");
        }
    }

    #[test]
    fn a_plan_in_force_reads_back_the_same() {
        for flags in [
            &[(&CAPTURE, "cudaProfilerApi"), (&SKIP, "2"), (&COUNT, "3")][..],
            &[(&DURATION, "1500ms"), (&EVERY, "90d"), (&COUNT, "2")],
            &[(&DELAY, "0")],
        ] {
            let read = plan(flags).unwrap();
            let written = read.in_force();
            let written: Vec<_> = written
                .iter()
                .filter_map(|(setting, value)| Some((*setting, value.as_deref()?)))
                .collect();
            assert_eq!(plan(&written).unwrap(), read);
        }
    }
}
