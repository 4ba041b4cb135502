//! Benchmarks that need no GPU. The logs that they read are kept in `target/bench`.

use crate::{output_of, run};
use anyhow::{Context, Result, ensure};
use cuwake_tests::job::{Delay, Job};
use cuwake_tests::{Built, StandIn, target_dir};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

/// No reading command may need more memory than this, however long the log is.
const MAX_READER_MB: i64 = 400;
/// In the recording torch-train.
const RECORDS: u32 = 161_350;

#[derive(clap::Args)]
pub struct Arguments {
    benchmark: Benchmark,
    /// Another build of the cuwake command, which `reading`, `long-reading` and `recording` run in turn with this one.
    /// It records its own log, as it may not read this build's format
    #[arg(long, value_name = "FILE")]
    previous: Option<PathBuf>,
    /// Only the reading commands that contain this text
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Benchmark {
    /// `cuwake metrics` and `cuwake top` on 64 logs that each grow by 50,000 records a second
    Following,
    /// `cuwake report` on a trace of 2 GB, which is an export of the recording torch-train again and again
    Importing,
    /// `cuwake ranks` on 1,024 made-up ranks of 100,000 records each
    Ranks,
    /// The readers on 20 million records, which are the recording torch-train again and again
    Reading,
    /// The same on 200 million
    LongReading,
    /// The drain thread's rate, and the size of the log
    Recording,
}

impl Arguments {
    /// This build's cuwake command, and then the previous one if that was given.
    fn programs(&self, built: &Built) -> Result<Vec<PathBuf>> {
        let previous = self.previous.as_ref().map(fs::canonicalize).transpose()?;
        Ok([built.file("cuwake")].into_iter().chain(previous).collect())
    }
}

pub fn measure(arguments: &Arguments) -> Result<()> {
    let built = Built::release()?;
    match arguments.benchmark {
        Benchmark::Following => following(&built),
        Benchmark::Importing => importing(&built),
        Benchmark::Ranks => ranks(&built),
        Benchmark::Reading => reading(&built, 126, arguments),
        Benchmark::LongReading => reading(&built, 1260, arguments),
        Benchmark::Recording => recording(&built, arguments),
    }
}

fn ranks(built: &Built) -> Result<()> {
    let delays = vec![Delay { rank: 700, host_ns: 2_000_000, kernels_ns: 0, every: 1 }];
    // A step has 92 records.
    let job = Job { ranks: 1024, group: 8, steps: 1087, delays, ..Job::default() };
    let logs = kept("ranks", |folder| Ok(job.write(folder).map(drop)?))?;
    let mut cuwake = Command::new(built.file("cuwake"));
    let Measured { seconds, megabytes, printed, .. } =
        timed(cuwake.args(["ranks", "--step-range", "step"]).arg(logs).stdout(Stdio::piped()))?;
    println!("ranks: {seconds:.2} s, {megabytes} MB");
    ensure!(
        printed.matches("The other ranks wait for").count() == 1
            && printed.contains("wait for rank 700,"),
        "it printed:\n{printed}"
    );
    Ok(())
}

/// The player on torch-train, recorded at level `full`.
fn replay(
    cuwake: &Path,
    built: &Built,
    stand_in: &StandIn,
    folder: &Path,
    repeats: u32,
) -> Command {
    let mut player = on_cores(1, cuwake);
    player.args(["run", "--"]).arg(built.file("player")).args(["cuda", "nvtx", "work"]);
    player
        .env("CUWAKE_OUTPUT", folder)
        .env("CUWAKE_LEVEL", "full")
        .env("STAND_IN_REPEAT", repeats.to_string());
    stand_in.surround(&mut player);
    player
}

fn reading(built: &Built, repeats: u32, arguments: &Arguments) -> Result<()> {
    let stand_in = StandIn::new(built, &cuwake_tests::recording("torch-train"))?;
    let (programs, scratch) = (arguments.programs(built)?, tempfile::tempdir_in(target_dir()?)?);
    let record =
        |cuwake, folder: &Path| run(&mut replay(cuwake, built, &stand_in, folder, repeats));
    let logs = [
        kept(&format!("train-{repeats}"), |folder| record(&programs[0], folder))?,
        scratch.path().join("previous"),
    ];
    programs.get(1).map(|previous| record(previous, &logs[1])).transpose()?;
    let report = output_of(Command::new(&programs[0]).arg("report").arg(&logs[0]))?;
    ensure!(
        report.contains("every operation is timed and matched to its call"),
        "it printed:\n{report}"
    );
    // The recording lasts 10.4 s, and the first 5 are start-up.
    let cut = |round: u32| {
        let from_s = (f64::from(round) * 10.36) as u32 + 7;
        format!("--from {from_s}s --to {}s", from_s + 1)
    };
    let (early, late) = (cut(5), cut(repeats - 2));
    let operations: String =
        report.chars().take_while(|&it| it != ' ').filter(char::is_ascii_digit).collect();
    let last_id = operations.parse::<u64>().context("the report has no count of operations")? - 1;
    let mut too_large = Vec::new();
    for (words, cores) in [
        ("info LOGS".into(), 1),
        ("dump LOGS".into(), 1),
        ("pending LOGS".into(), 1),
        ("report LOGS".into(), 2),
        ("report LOGS --html report.html".into(), 2),
        ("report LOGS --name nvjet".into(), 2),
        ("report LOGS --range forward".into(), 2),
        ("report LOGS --step-range step --step 1000".into(), 2),
        (format!("report LOGS {early}"), 1),
        (format!("report LOGS {late}"), 1),
        (format!("order LOGS 0 {last_id}"), 2),
        ("timers LOGS".into(), 2),
        ("diff LOGS LOGS".into(), 2),
        ("ranks LOGS --step-range step".into(), 2),
        (format!("export LOGS -f perfetto -o second {late}"), 1),
        ("export LOGS -f perfetto -o trace".into(), 1),
        ("export LOGS -f parquet -o tables".into(), 1),
    ] {
        let words: String = words;
        if !words.contains(&arguments.only) {
            continue;
        }
        let (since, mut runs) = (Instant::now(), [Vec::new(), Vec::new()]);
        // A quick command runs up to five times, as the times vary.
        for _ in (0..5).take_while(|_| since.elapsed().as_secs() < 12) {
            for ((program, logs), runs) in programs.iter().zip(&logs).zip(&mut runs) {
                let mut cuwake = on_cores(cores, program);
                cuwake
                    .args(
                        words.split(' ').map(|it| if it == "LOGS" { logs } else { Path::new(it) }),
                    )
                    .current_dir(&scratch)
                    .stdout(Stdio::null())
                    .stderr(Stdio::null());
                runs.push(timed(&mut cuwake)?);
            }
        }
        too_large
            .extend(runs[0].iter().any(|it| it.megabytes > MAX_READER_MB).then(|| words.clone()));
        let figures = runs.into_iter().filter_map(|mut runs| {
            runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
            let megabytes = runs.iter().map(|it| it.megabytes).max()?;
            Some(format!("{:.2} s, {megabytes} MB", runs[runs.len() / 2].seconds))
        });
        println!("{words}: {}", Vec::from_iter(figures).join("; previously "));
    }
    ensure!(too_large.is_empty(), "these needed more than {MAX_READER_MB} MB: {too_large:?}");
    Ok(())
}

fn importing(built: &Built) -> Result<()> {
    let stand_in = StandIn::new(built, &cuwake_tests::recording("torch-train"))?;
    let (scratch, cuwake) = (tempfile::tempdir_in(target_dir()?)?, built.file("cuwake"));
    let (logs, trace) = (scratch.path().join("logs"), scratch.path().join("trace.json"));
    run(&mut replay(&cuwake, built, &stand_in, &logs, 30))?;
    run(Command::new(&cuwake).arg("export").arg(&logs).arg("-o").arg(&trace))?;
    let report = |path| timed(Command::new(&cuwake).arg("report").arg(path).stdout(Stdio::piped()));
    let (of_log, Measured { seconds, megabytes, printed, .. }) = (report(&logs)?, report(&trace)?);
    println!("{} MB of JSON: {seconds:.2} s, {megabytes} MB", trace.metadata()?.len() / 1_000_000);
    ensure!(printed.lines().next() == of_log.printed.lines().next(), "it printed:\n{printed}");
    ensure!(megabytes < 500, "the limit is 500 MB");
    Ok(())
}

fn following(built: &Built) -> Result<()> {
    const RANKS: u32 = 64;
    const REPEATS: u32 = 10;
    const TICK: Duration = Duration::from_millis(250);
    const TICKS: usize = (REPEATS * RECORDS * 4 / 50_000) as usize;
    let stand_in = StandIn::new(built, &cuwake_tests::recording("torch-train"))?;
    let whole = kept("following", |folder| {
        (0..RANKS).try_for_each(|rank| {
            let mut player = replay(&built.file("cuwake"), built, &stand_in, folder, REPEATS);
            output_of(player.env("RANK", rank.to_string()).env("WORLD_SIZE", RANKS.to_string()))
                .map(drop)
        })
    })?;
    for words in ["metrics . --run all --listen 0", "top . --run all"] {
        let (folder, mut logs) = (tempfile::tempdir_in(target_dir()?)?, Vec::new());
        for entry in fs::read_dir(&whole)? {
            let entry = entry?;
            let growing = fs::File::create(folder.path().join(entry.file_name()))?;
            logs.push((fs::File::open(entry.path())?, entry.metadata()?.len(), growing));
        }
        // `script` gives it a terminal, and `timeout` ends it when the logs are complete.
        let (cuwake, lasts) = (built.file("cuwake"), TICK * TICKS as u32);
        let line = format!(
            "stty rows 80 cols 160; timeout --foreground {} '{}' {words}; test $? = 124",
            lasts.as_secs(),
            cuwake.display()
        );
        let mut script = Command::new("script");
        script.args(["--quiet", "--return", "--command", &line, "/dev/null"]).current_dir(&folder);
        let growing = thread::spawn(move || -> io::Result<()> {
            let since = Instant::now();
            for tick in 1..=TICKS {
                for (whole, bytes, growing) in &mut logs {
                    io::copy(&mut whole.take(bytes.div_ceil(TICKS as u64)), growing)?;
                }
                thread::sleep((TICK * tick as u32).saturating_sub(since.elapsed()));
            }
            Ok(())
        });
        let measured = timed(script.stdin(Stdio::piped()).stdout(Stdio::null()))?;
        growing.join().expect("it does not panic")?;
        let (cores, megabytes) = (measured.cpu_seconds / measured.seconds, measured.megabytes);
        println!("{words}: {cores:.2} cores, {megabytes} MB");
        ensure!(cores < 1.0 && megabytes < 500, "the limits are one core and 500 MB");
    }
    Ok(())
}

fn on_cores(count: u32, program: &Path) -> Command {
    let mut taskset = Command::new("taskset");
    taskset.arg(format!("{:x}", (1 << count) - 1)).arg(program);
    taskset
}

fn recording(built: &Built, arguments: &Arguments) -> Result<()> {
    const REPEATS: u32 = 63;
    let stand_in = StandIn::new(built, &cuwake_tests::recording("torch-train"))?;
    let (programs, mut rates) = (arguments.programs(built)?, [Vec::new(), Vec::new()]);
    for _ in 0..9 {
        for (cuwake, rates) in programs.iter().zip(&mut rates) {
            let folder = tempfile::tempdir()?;
            let mut player = replay(cuwake, built, &stand_in, folder.path(), REPEATS);
            let seconds: f64 = output_of(player.arg("drain-time"))?.trim().parse()?;
            rates.push(f64::from(REPEATS * RECORDS) / seconds / 1e6);
        }
    }
    for (cuwake, mut rates) in programs.iter().zip(rates) {
        let folder = tempfile::tempdir()?;
        run(replay(cuwake, built, &stand_in, folder.path(), 1).env("STAND_IN_REAL_TIME", "1"))?;
        let bytes = fs::read_dir(&folder)?.next().context("there is no log")??.metadata()?.len();
        rates.sort_by(f64::total_cmp);
        println!("{}:", cuwake.display());
        println!("  decode, encode and compress: {rates:.1?} million records a second");
        println!("  log size, replayed at the recording's own pace: {bytes} bytes");
    }
    Ok(())
}

fn kept(name: &str, write: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = target_dir()?.join("bench").join(name);
    if !folder.exists() {
        let unfinished = folder.with_extension("new");
        _ = fs::remove_dir_all(&unfinished);
        write(&unfinished)?;
        fs::rename(unfinished, &folder)?;
    }
    Ok(folder)
}

struct Measured {
    seconds: f64,
    cpu_seconds: f64,
    /// The peak of the resident memory.
    megabytes: i64,
    /// What the command printed into a pipe.
    printed: String,
}

fn timed(command: &mut Command) -> Result<Measured> {
    let (since, mut printed) = (Instant::now(), String::new());
    let mut child = command.spawn()?;
    child.stdout.take().map(|mut output| output.read_to_string(&mut printed)).transpose()?;
    // SAFETY: all zeros is a valid `rusage`, and the process is our child.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (0, mem::zeroed::<libc::rusage>());
        ensure!(
            libc::wait4(child.id().cast_signed(), &mut status, 0, &mut usage) > 0,
            io::Error::last_os_error()
        );
        (status, usage)
    };
    ensure!(status == 0, "{command:?} failed");
    let (seconds, megabytes) = (since.elapsed().as_secs_f64(), usage.ru_maxrss * 1024 / 1_000_000);
    let cpu_times = [usage.ru_utime, usage.ru_stime];
    let cpu_seconds = cpu_times.iter().map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6).sum();
    Ok(Measured { seconds, cpu_seconds, megabytes, printed })
}
