//! Sets up the stand-ins and a working directory for a test, and reads the logs that it produces.

pub use crate::process::*;

use cuwake_tests::{Built, StandIn, recording, workspace_root};
use raw_recording::Recording;
use serde_json::Value;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use tempfile::TempDir;

pub static BUILT: LazyLock<Built> = LazyLock::new(|| {
    // A shell starts its background jobs with these ignored, and the tests' programs would inherit that.
    // SAFETY: this installs no handler.
    _ = [libc::SIGINT, libc::SIGTSTP].map(|signal| unsafe { libc::signal(signal, libc::SIG_DFL) });
    Built::debug().unwrap()
});

/// A recording to play, and an empty working directory whose `logs` folder is the output.
pub struct Scene {
    pub stand_in: StandIn,
    pub home: TempDir,
}

impl Scene {
    pub fn of(name: &str) -> Self {
        Self {
            stand_in: StandIn::new(&BUILT, &recording(name)).unwrap(),
            home: tempfile::tempdir().unwrap(),
        }
    }

    pub fn of_edited(name: &str, edit: impl FnOnce(Recording) -> Recording) -> Self {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("edited.cupti.xz");
        edit(Recording::read(&recording(name)).unwrap()).write(&path).unwrap();
        Self { stand_in: StandIn::new(&BUILT, &path).unwrap(), home }
    }

    /// A scene with no records to play, whose CUPTI claims to be this version.
    pub fn with_cupti(version: u32) -> Self {
        Self::of_edited("streams", |mut recording| {
            recording.header.cupti_version = version;
            Recording { records: Vec::new(), ..recording }
        })
    }

    /// Builds a source from `tests/c` into a shared library.
    pub fn library(&self, compiler: &str, source: &str, name: &str, flags: &[&str]) -> PathBuf {
        let mut command = captured(compiler);
        command.args(["-shared", "-fPIC", "-o"]).arg(self.path(name));
        command.arg(workspace_root().join("tests/c").join(source)).args(flags).succeeds();
        self.path(name)
    }

    /// Also preloads `tests/c/fault_injection.c`. The returned function makes the action that injects a fault.
    pub fn with_fault_injection(&self, command: &mut Command) -> impl Fn(&str) -> String + use<> {
        let library = self.library("cc", "fault_injection.c", "fault_injection.so", &[]);
        command.env(
            "LD_PRELOAD",
            format!("{} {}", library.display(), BUILT.file("libcuwake.so").display()),
        );
        move |function| format!("call={}:{function}", library.display())
    }

    /// Records both ranks of the ddp recordings into one folder.
    pub fn of_two_ranks(level: &str) -> Self {
        let [first, second] = ["ddp-rank0", "ddp-rank1"].map(Self::of);
        for (scene, rank) in [(&first, "0"), (&second, "1")] {
            let mut command = scene.preloaded(&[]);
            command
                .envs([("RANK", rank), ("CUWAKE_LEVEL", level)])
                .env("CUWAKE_OUTPUT", first.path("logs"))
                .succeeds();
        }
        first
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// A command that uses the stand-ins, and inherits nothing from the developer's environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = captured(program);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.home.path())
            .current_dir(self.home.path());
        command.env("PLAYER", BUILT.file("player"));
        self.stand_in.surround(&mut command);
        command
    }

    pub fn cuwake(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(BUILT.file("cuwake"));
        command.args(arguments);
        command
    }

    /// Runs a shell script under `cuwake run`. In the script, `$PLAYER` is the CUDA program.
    pub fn run_script(&self, script: &str) -> Command {
        self.cuwake(&["run", "-o", "logs", "--", "sh", "-c", script])
    }

    pub fn preloaded(&self, actions: &[&str]) -> Command {
        let mut command = self.command(BUILT.file("player"));
        command
            .args(actions)
            .env("LD_PRELOAD", BUILT.file("libcuwake.so"))
            .env("CUWAKE_OUTPUT", "logs");
        command
    }

    /// Like [`preloaded`](Self::preloaded), for a player that launches on the simulated GPU.
    pub fn live(&self, actions: &[&str]) -> Command {
        let mut command = self.live_program(BUILT.file("player"));
        command.args(actions);
        command
    }

    /// The same for any program. Its stacks are recorded.
    pub fn live_program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command(program);
        command.env("LD_PRELOAD", BUILT.file("libcuwake.so")).env("CUWAKE_OUTPUT", "logs");
        self.stand_in.simulate_gpu(&mut command);
        command
    }

    pub fn recorded(self, level: &str) -> Self {
        assert_eq!(self.preloaded(&[]).env("CUWAKE_LEVEL", level).succeeds().stderr, "");
        self
    }

    pub fn logs(&self) -> Vec<PathBuf> {
        std::fs::read_dir(self.path("logs"))
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().is_none_or(|it| it != "zst"))
            .collect()
    }

    pub fn json(&self, command: &str) -> Value {
        self.json_with(command, &[])
    }

    pub fn json_with(&self, command: &str, more: &[&str]) -> Value {
        serde_json::from_str(
            &self.cuwake(&[command, "--json", "logs"]).args(more).succeeds().stdout,
        )
        .unwrap()
    }

    /// The `info` of the only log.
    pub fn info(&self) -> Value {
        let mut info = self.json("info");
        assert_eq!(info["logs"].as_array().unwrap().len(), 1);
        info["logs"][0].take()
    }

    pub fn dump(&self) -> Dump {
        let text = self.cuwake(&["dump", "logs"]).succeeds().stdout;
        Dump(text.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
    }

    pub fn wait_for_kernels(&self, count: u64) {
        wait_until(|| self.info_so_far()["counts"]["kernel"] == count);
    }

    /// Fails unless the records in the log and those in its losses come to exactly this many.
    pub fn wait_until_kept_or_lost(&self, count: u64) {
        wait_until(|| {
            let info = self.info_so_far();
            let parts = info["losses"].as_array().into_iter().flatten().chain([&info]);
            parts.filter_map(|part| part["records"].as_u64()).sum::<u64>() == count
        });
    }

    /// The `info` of a running process's log, which is null until the log has been written.
    pub fn info_so_far(&self) -> Value {
        self.json_so_far("info")["logs"][0].clone()
    }

    pub fn json_so_far(&self, command: &str) -> Value {
        serde_json::from_str(&self.cuwake(&[command, "--json", "logs"]).ends().stdout).unwrap()
    }

    /// How many kernels of this name have their times in the log.
    pub fn kernels_so_far(&self, name: &str) -> u64 {
        let report = self.json_so_far("report");
        let row = report["kernels"].as_array().unwrap().iter().find(|row| row["name"] == name);
        row.map_or(0, |row| row["count"].as_u64().unwrap() - row["untimed"].as_u64().unwrap())
    }
}

pub struct Dump(pub Vec<Value>);

impl Dump {
    /// The lines of one kind, earliest first.
    pub fn of(&self, kind: &str) -> Vec<&Value> {
        let mut lines: Vec<_> = self.0.iter().filter(|line| line["kind"] == kind).collect();
        lines.sort_by_key(|line| line["start_ns"].as_u64());
        lines
    }

    /// The frames of each stack, by its id.
    pub fn stacks(&self) -> HashMap<&Value, &[Value]> {
        self.of("stack")
            .into_iter()
            .map(|it| (&it["stack"], &it["frames"].as_array().unwrap()[..]))
            .collect()
    }

    /// The frames of each kernel's call, by the kernel's number of blocks.
    pub fn frames_by_blocks(&self) -> HashMap<u64, &[Value]> {
        let (stacks, calls) = (self.stacks(), self.of("call"));
        let calls = HashMap::<_, _>::from_iter(
            calls.iter().map(|call| (&call["correlation"], &call["stack"])),
        );
        let kernels = self.of("kernel").into_iter();
        kernels
            .map(|it| (it["grid"][0].as_u64().unwrap(), stacks[calls[&it["correlation"]]]))
            .collect()
    }

    /// Returns an array of these fields for each line of one kind.
    pub fn pick(&self, kind: &str, fields: &[&str]) -> Value {
        self.of(kind).iter().map(|line| pick(line, fields)).collect()
    }
}

pub fn pick(line: &Value, fields: &[&str]) -> Value {
    fields
        .iter()
        .map(|&field| line.get(field).unwrap_or_else(|| panic!("no {field} in {line}")).clone())
        .collect()
}

#[track_caller]
pub fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

pub fn copy_to(built: &str, destination: &Path) -> PathBuf {
    std::fs::create_dir_all(destination.parent().unwrap()).unwrap();
    // With `fs::copy`, a fork in another test could inherit the open file, and running it would fail with ETXTBSY.
    captured("cp").arg(BUILT.file(built)).arg(destination).succeeds();
    destination.into()
}
