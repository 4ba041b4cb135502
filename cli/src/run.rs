//! `cuwake run`.

use crate::settings::SettingFlags;
use crate::text::{self, counted, tell};
use crate::{caveats, child, input};
use anyhow::{Context, Result, bail};
use cuwake::internal::{self, CUDA_INJECTION, Driver, NVTX_INJECTION, Plan, RUN_ID_VARIABLE};
use cuwake_analysis::{Info, Selection, find_logs};
use cuwake_format::Trigger;
use nix::unistd::{AccessFlags, access};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{self, Path, PathBuf};
use std::process::{self, Command, ExitCode};
use std::{env, fs};

const COLLECTOR: &str = "libcuwake.so";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: SettingFlags,
    /// The program to record, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

struct Run {
    id: String,
    folder: PathBuf,
    made_folder: bool,
    plan: Plan,
}

/// Statuses of our own follow the shell's: 2 for bad usage, 126 and 127 for a command that cannot run.
pub fn run(arguments: Arguments) -> ExitCode {
    let (run, mut command) = match prepare(&arguments) {
        Ok(prepared) => prepared,
        Err(error) => {
            tell(format_args!("{error:#}"));
            return ExitCode::from(2);
        }
    };
    match run.plan {
        Plan::ProfilerApi(_) => {
            tell("with --capture cuda-profiler-api, torch.profiler gets no GPU events")
        }
        Plan::Manual => tell(format_args!(
            "to record now: cuwake capture --for 5s {}",
            text::shell_words([text::as_typed(&run.folder).as_str()])
        )),
        _ => {}
    }
    let outcome = child::run(&mut command);
    if run.made_folder {
        // This succeeds only if the folder is empty.
        _ = fs::remove_dir(&run.folder);
    }
    match outcome {
        Ok(status) => {
            summarize(&run).unwrap_or_else(|error| tell(format_args!("{error:#}")));
            child::exit_like(status)
        }
        Err(error) => {
            let program = Path::new(command.get_program());
            let is_script_here = error.kind() == ErrorKind::NotFound && program.is_file();
            let hint =
                if is_script_here { "; name its interpreter too, or put ./ in front" } else { "" };
            tell(format_args!("cannot run {}: {error}{hint}", program.display()));
            ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
        }
    }
}

fn prepare(arguments: &Arguments) -> Result<(Run, Command)> {
    let mut settings = arguments.settings.read()?;
    let collector = find_collector()?;
    refuse_other_profiler()?;

    let now = jiff::ZonedDateTime::now();
    let id = format!("{}-{}", now.timestamp().as_nanosecond(), process::id());

    let folder = match settings.output.clone() {
        Some(folder) => folder,
        None => path::absolute(now.strftime("cuwake-%Y%m%d-%H%M%S").to_string())?,
    };
    let made_folder = settings.output.is_none() && !folder.exists();
    fs::create_dir_all(&folder)
        .and_then(|()| Ok(access(&folder, AccessFlags::W_OK)?))
        .with_context(|| format!("cannot write logs in {}", folder.display()))?;
    settings.output = Some(folder.clone());

    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    command.envs(settings.in_force().map(|(setting, value)| (setting.variable, value)));
    command
        .env(CUDA_INJECTION, &collector)
        .env(NVTX_INJECTION, &collector)
        .env(RUN_ID_VARIABLE, &id);
    Ok((Run { id, folder, made_folder, plan: settings.plan }, command))
}

/// The library lies beside the command as Cargo builds them, in `../lib` in the dist folder, and in
/// `../libexec` when pip has installed them.
pub fn find_collector() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let places =
        ["", "../lib", "../libexec"].map(|folder| program.with_file_name(folder).join(COLLECTOR));
    let found = places.iter().find_map(|place| place.canonicalize().ok());
    found.with_context(|| {
        format!("{COLLECTOR} is neither beside {} nor in ../lib or ../libexec", program.display())
    })
}

pub fn refuse_other_profiler() -> Result<()> {
    match env::var_os(CUDA_INJECTION).map(PathBuf::from) {
        Some(other) if other.file_name().is_some_and(|name| name != COLLECTOR) => {
            bail!(
                "another profiler is attached: {CUDA_INJECTION} is {}; unset it to record",
                other.display()
            )
        }
        _ => Ok(()),
    }
}

fn summarize(run: &Run) -> Result<()> {
    let (in_folder, _) = find_logs(std::slice::from_ref(&run.folder));
    let is_ours = |log: &&PathBuf| {
        input::process_of(log).is_ok_and(|process| process.run_id.as_ref() == Some(&run.id))
    };
    let ours: Vec<_> = in_folder.iter().filter(is_ours).cloned().collect();
    if ours.is_empty() {
        tell(format_args!("nothing was recorded: {}", why_nothing()));
        return Ok(());
    }

    let (logs, _) = input::infos(&ours, &Selection::EVERYTHING)?;
    logs.iter().flat_map(caveats::with_path).for_each(tell);
    if logs.iter().all(|log| log.windows.is_empty()) {
        match logs.iter().all(|log| log.troubles.is_empty() && log.losses.is_empty()) {
            true => tell(format_args!("nothing was recorded: {}", why_no_window(&run.plan))),
            false => tell("nothing was recorded, for the reason above"),
        }
        return Ok(());
    }
    tell(totals(&logs));
    let to_read =
        if ours.len() == in_folder.len() { std::slice::from_ref(&run.folder) } else { &ours };

    let to_read: Vec<_> = to_read.iter().map(|path| text::as_typed(path)).collect();
    tell(format_args!(
        "next: cuwake report {}",
        text::shell_words(to_read.iter().map(String::as_str))
    ));
    Ok(())
}

fn why_nothing() -> String {
    match Driver::load() {
        Err(error) => format!("{error}; see `cuwake doctor`"),
        Ok(_) => format!(
            "no process left a log. Unless a message above says why, either the command never started CUDA, or it ran CUDA in a container, \
             on another host or without {CUDA_INJECTION} and {} in its environment",
            internal::OUTPUT.variable
        ),
    }
}

fn totals(logs: &[Info]) -> String {
    let counts = ["kernel", "memcpy", "memset", "call", "range"]
        .map(|kind| logs.iter().map(|log| log.count(kind)).sum());
    let windows = || logs.iter().flat_map(|log| &log.windows);
    let in_windows = match windows().all(|info| info.window.trigger == Trigger::Run) {
        true => String::new(),
        false => format!(" in {}", counted(windows().count() as u64, "window", "windows")),
    };
    let processes = counted(logs.len() as u64, "process", "processes");
    let size = text::bytes(logs.iter().map(|log| log.bytes).sum());
    format!("recorded {}{in_windows} from {processes} in {size}", text::totals(counts))
}

fn why_no_window(plan: &Plan) -> String {
    let more_than = |skip: u64| {
        if skip > 0 {
            format!(" more than {}", counted(skip, "time", "times"))
        } else {
            String::new()
        }
    };
    match plan {
        Plan::Timed(_) => {
            "the program ended within the delay, which counts from the start of CUDA".into()
        }
        Plan::ProfilerApi(occurrences) => {
            format!("cudaProfilerStart was not called{}", more_than(occurrences.skip))
        }
        Plan::Range(name, occurrences) => {
            format!("no range named exactly {name:?} began{}", more_than(occurrences.skip))
        }
        _ => "neither `cuwake capture` nor the program's code opened a window".into(),
    }
}
