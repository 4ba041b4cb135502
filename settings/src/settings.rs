//! The complete settings of a recording.

use crate::limits::*;
use crate::parse::{
    Setting, SettingError, absolute, is_blank, one_of, parse, parse_address, parse_level,
};
use crate::plan::*;
use cuwake_format::Level;
use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use tracing::level_filters::LevelFilter;

pub const OUTPUT: Setting = Setting {
    flag: "output",
    short: Some('o'),
    variable: "CUWAKE_OUTPUT",
    value_name: "DIR",
    help: "The folder in which each process writes its log [default: a new folder named after the time]",
};

pub const LEVEL: Setting = Setting {
    flag: "level",
    short: Some('l'),
    variable: "CUWAKE_LEVEL",
    value_name: "LEVEL",
    help: "How much to record: gpu, standard, full or all [default: standard]",
};

pub const EVENT_TIMES: Setting = Setting {
    flag: "event-times",
    short: None,
    variable: "CUWAKE_EVENT_TIMES",
    value_name: "",
    help: "Have the device time CUDA events, for exact spans in `cuwake timers`; it implies level full, \
        and can make streams wait for each other",
};

pub const GRAPHS: Setting = Setting {
    flag: "graphs",
    short: None,
    variable: "CUWAKE_GRAPHS",
    value_name: "HOW",
    help: "Record a graph's replay as its nodes, or whole as one operation, which costs far less [default: nodes]",
};

pub const NO_STACKS: Setting = Setting {
    flag: "no-stacks",
    short: None,
    variable: "CUWAKE_NO_STACKS",
    value_name: "",
    help: "Record no call stacks and sample no threads, so that reports name no lines of code",
};

pub const NO_TELEMETRY: Setting = Setting {
    flag: "no-telemetry",
    short: None,
    variable: "CUWAKE_NO_TELEMETRY",
    value_name: "",
    help: "Do not ask NVML for the clocks, power, temperature and use of the GPUs",
};

pub const CUPTI: Setting = Setting {
    flag: "cupti",
    short: None,
    variable: "CUWAKE_CUPTI",
    value_name: "PATH",
    help: "The libcupti to use, or its folder [default: search for it]",
};

pub const HOST: Setting = Setting {
    flag: "host",
    short: None,
    variable: "CUWAKE_HOST",
    value_name: "NAME",
    help: "The host name for the logs, for containers [default: the system's]",
};

pub const CLOCK_PEER: Setting = Setting {
    flag: "clock-peer",
    short: None,
    variable: "CUWAKE_CLOCK_PEER",
    value_name: "ADDR",
    help: "Where `cuwake clock serve` runs, to bound the difference between the hosts' clocks [default: none]",
};

pub const LOG: Setting = Setting {
    flag: "log",
    short: None,
    variable: "CUWAKE_LOG",
    value_name: "DETAIL",
    help: "The collector's diagnostics on stderr: off, error, warn, info, debug or trace [default: off]",
};

pub const SETTINGS: [&Setting; 19] = [
    &OUTPUT,
    &LEVEL,
    &EVENT_TIMES,
    &GRAPHS,
    &NO_STACKS,
    &NO_TELEMETRY,
    &MAX_OVERHEAD,
    &MAX_SIZE,
    &MAX_MEMORY,
    &DELAY,
    &DURATION,
    &EVERY,
    &CAPTURE,
    &SKIP,
    &COUNT,
    &CUPTI,
    &HOST,
    &CLOCK_PEER,
    &LOG,
];

const DETAILS: [(&str, LevelFilter); 8] = [
    ("off", LevelFilter::OFF),
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
    ("0", LevelFilter::OFF),
    ("1", LevelFilter::DEBUG),
];

#[rustfmt::skip]
const SWITCH: [(&str, bool); 8] = [
    ("1", true), ("true", true), ("yes", true), ("on", true),
    ("0", false), ("false", false), ("no", false), ("off", false),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub output: Option<PathBuf>,
    pub level: Level,
    pub event_times: bool,
    pub whole_graphs: bool,
    pub no_stacks: bool,
    pub no_telemetry: bool,
    pub plan: Plan,
    pub limits: Limits,
    pub cupti: Option<PathBuf>,
    pub host: Option<String>,
    pub clock_peer: Option<String>,
    pub log: LevelFilter,
}

impl Settings {
    pub fn from_environment() -> Result<Self, SettingError> {
        Self::read(|setting| env::var_os(setting.variable))
    }

    /// A blank value counts as not set. Paths are made absolute, because the program may change its directory.
    pub fn read(lookup: impl Fn(&Setting) -> Option<OsString>) -> Result<Self, SettingError> {
        let event_times =
            parse(&EVENT_TIMES, &lookup, |value| one_of(&SWITCH, value))?.unwrap_or(false);
        let level = parse(&LEVEL, &lookup, |value| parse_level(&value.to_string_lossy()))?
            .unwrap_or(if event_times { Level::Full } else { Level::default() });
        if event_times && level < Level::Full {
            return Err(SettingError::Conflict("--event-times needs --level full or all"));
        }
        Ok(Self {
            output: parse(&OUTPUT, &lookup, output_folder)?,
            level,
            event_times,
            whole_graphs: parse(&GRAPHS, &lookup, |value| {
                one_of(&[("nodes", false), ("whole", true)], value)
            })?
            .unwrap_or(false),
            no_stacks: parse(&NO_STACKS, &lookup, |value| one_of(&SWITCH, value))?.unwrap_or(false),
            no_telemetry: parse(&NO_TELEMETRY, &lookup, |value| one_of(&SWITCH, value))?
                .unwrap_or(false),
            plan: Plan::read(&lookup)?,
            limits: Limits::read(&lookup)?,
            cupti: parse(&CUPTI, &lookup, existing_path)?,
            host: parse(&HOST, &lookup, |value| Ok(value.to_string_lossy().trim().to_owned()))?,
            clock_peer: parse(&CLOCK_PEER, &lookup, |value| {
                parse_address(&value.to_string_lossy())
            })?,
            log: parse(&LOG, &lookup, |value| one_of(&DETAILS, value))?.unwrap_or(LevelFilter::OFF),
        })
    }

    /// Each setting that has a value, with that value in a form that [`read`](Self::read) takes.
    pub fn in_force(&self) -> impl Iterator<Item = (&'static Setting, OsString)> {
        [
            (&OUTPUT, self.output.clone().map(Into::into)),
            (&LEVEL, Some(self.level.to_string().into())),
            (&EVENT_TIMES, self.event_times.then(|| "on".into())),
            (&GRAPHS, self.whole_graphs.then(|| "whole".into())),
            (&NO_STACKS, self.no_stacks.then(|| "on".into())),
            (&NO_TELEMETRY, self.no_telemetry.then(|| "on".into())),
            (&CUPTI, self.cupti.clone().map(Into::into)),
            (&HOST, self.host.clone().map(Into::into)),
            (&CLOCK_PEER, self.clock_peer.clone().map(Into::into)),
            (&LOG, Some(self.log.to_string().into())),
        ]
        .into_iter()
        .chain(
            self.plan
                .in_force()
                .into_iter()
                .chain(self.limits.in_force())
                .map(|(setting, value)| (setting, value.map(Into::into))),
        )
        .filter_map(|(setting, value)| Some((setting, value?)))
    }

    /// The settings as the header of a log lists them.
    pub fn for_log(&self) -> BTreeMap<String, String> {
        self.in_force()
            .map(|(setting, value)| (setting.flag.into(), value.to_string_lossy().into()))
            .collect()
    }
}

/// Whether the environment asks for a recording at all.
pub fn recording_is_wanted() -> bool {
    env::var_os(OUTPUT.variable).is_some_and(|value| !is_blank(&value))
}

fn output_folder(value: &OsStr) -> Result<PathBuf, String> {
    let path = absolute(value)?;
    if path.is_file() { Err("a folder, not a file".into()) } else { Ok(path) }
}

fn existing_path(value: &OsStr) -> Result<PathBuf, String> {
    Some(absolute(value)?)
        .filter(|path| path.exists())
        .ok_or_else(|| "a file or folder that exists".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(setting: &Setting, value: &str) -> Result<Settings, String> {
        Settings::read(|asked| (asked == setting).then(|| value.into()))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn case_and_spaces_do_not_matter() {
        assert_eq!(with(&LEVEL, " FULL\r").unwrap().level, Level::Full);
        assert_eq!(with(&LOG, "Debug ").unwrap().log, LevelFilter::DEBUG);
        assert_eq!(with(&LEVEL, " ").unwrap().level, Level::Standard);
        assert_eq!(with(&OUTPUT, "").unwrap().output, None);
    }

    #[test]
    fn a_bad_value_names_the_setting_and_the_valid_ones() {
        assert_eq!(
            with(&LEVEL, "max\x1b").unwrap_err(),
            r#"CUWAKE_LEVEL (--level) is "max\u{1b}", but must be one of gpu, standard, full, all"#
        );
        assert!(
            with(&CUPTI, "/no/such/file").unwrap_err().ends_with("a file or folder that exists")
        );
        assert!(with(&OUTPUT, "Cargo.toml").unwrap_err().ends_with("a folder, not a file"));
    }

    #[test]
    fn event_times_need_a_level_that_records_events() {
        assert_eq!(with(&EVENT_TIMES, " Yes").unwrap().level, Level::Full);
        assert_eq!(with(&EVENT_TIMES, "0").unwrap().level, Level::Standard);
        let both = |asked: &Setting| {
            [(&LEVEL, "standard"), (&EVENT_TIMES, "1")]
                .into_iter()
                .find(|it| it.0 == asked)
                .map(|it| it.1.into())
        };
        assert!(Settings::read(both).unwrap_err().to_string().contains("needs --level full"));
    }

    #[test]
    fn paths_become_absolute() {
        assert_eq!(
            with(&OUTPUT, "logs").unwrap().output,
            Some(env::current_dir().unwrap().join("logs"))
        );
        assert_eq!(
            with(&OUTPUT, "~/logs").unwrap().output,
            Some(env::home_dir().unwrap().join("logs"))
        );
    }

    #[test]
    fn settings_in_force_read_back_the_same() {
        let settings = Settings {
            output: Some("/logs".into()),
            level: Level::All,
            event_times: true,
            whole_graphs: true,
            no_stacks: true,
            no_telemetry: true,
            plan: Plan::Manual,
            limits: Limits::read(|_| Some("0.1 GiB".into())).unwrap(),
            cupti: Some("/".into()),
            host: Some("node".into()),
            clock_peer: Some("node:1".into()),
            log: LevelFilter::TRACE,
        };
        let lookup = |asked: &Setting| settings.in_force().find(|(setting, _)| *setting == asked);
        assert_eq!(Settings::read(|asked| Some(lookup(asked)?.1)).unwrap(), settings);
    }
}
