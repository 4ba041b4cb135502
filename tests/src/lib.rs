//! Runs the real collector without a GPU: builds the workspace, and sets up the stand-in driver and
//! CUPTI around a raw recording.

pub mod edge_cases;
pub mod invalid_records;
pub mod job;
pub mod stacks;

use anyhow::{Context, Result, ensure};
use raw_recording::Header;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use tempfile::TempDir;

pub fn workspace_root() -> PathBuf {
    let package =
        env::var_os("CARGO_MANIFEST_DIR").map_or(env!("CARGO_MANIFEST_DIR").into(), PathBuf::from);
    package.parent().expect("packages lie in the workspace").into()
}

pub fn recording(name: &str) -> PathBuf {
    workspace_root().join(format!("tests/recordings/{name}.cupti.xz"))
}

/// The programs and libraries of the workspace, in Cargo's output folder.
pub struct Built(PathBuf);

impl Built {
    pub fn debug() -> Result<Self> {
        // Selecting the whole workspace and a test gives the dependencies the features that they have under
        // `cargo test --workspace`. With any other selection, most of them would be compiled a second time.
        // That goes for xtask too, which shares syn with the procedural macros.
        let programs =
            ["cuwake", "player", "saxpy", "windows", "xtask"].map(|name| ["--bin", name]);
        Self::by(&[&["build", "--lib", "--test", "e2e"], programs.as_flattened()].concat(), "debug")
    }

    pub fn release() -> Result<Self> {
        Self::by(&["build", "--release", "--exclude", "xtask"], "release")
    }

    /// A release that runs on glibc 2.28 and later. It needs cargo-zigbuild.
    pub fn portable() -> Result<Self> {
        let target = format!("{}-unknown-linux-gnu", env::consts::ARCH);
        Self::by(
            &["zigbuild", "--release", "--exclude", "xtask", "--target", &format!("{target}.2.28")],
            &format!("{target}/release"),
        )
        .context("a portable build needs `pip install cargo-zigbuild ziglang`")
    }

    /// `cargo test` builds neither shared libraries nor other packages' programs, so we ask for them.
    fn by(command: &[&str], folder: &str) -> Result<Self> {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.args(command).arg("--workspace").current_dir(workspace_root());
        ensure!(cargo.status().context("cannot run cargo")?.success(), "the build failed");
        Ok(Self(target_dir()?.join(folder)))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

/// Finds Cargo's target folder, wherever it is configured to be, from the path of the running program.
pub fn target_dir() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let profile =
        program.ancestors().find(|folder| folder.ends_with("debug") || folder.ends_with("release"));
    Ok(profile.and_then(Path::parent).context("not run from Cargo's target folder")?.into())
}

/// A temporary folder with the stand-in libraries under NVIDIA's names.
pub struct StandIn {
    folder: TempDir,
    recording: PathBuf,
    pub cupti: PathBuf,
}

impl StandIn {
    pub fn new(built: &Built, recording: &Path) -> Result<Self> {
        let header = Header::read(recording)
            .with_context(|| format!("cannot replay {}", recording.display()))?;
        let folder = tempfile::tempdir()?;
        let major = if header.cupti_version >= 130_000 { 13 } else { 12 };
        let cupti = folder.path().join(format!("cupti/libcupti.so.{major}"));
        fs::create_dir(folder.path().join("cupti"))?;
        std::os::unix::fs::symlink(built.file("libstand_in_cupti.so"), &cupti)?;
        std::os::unix::fs::symlink(
            built.file("libstand_in_driver.so"),
            folder.path().join("libcuda.so.1"),
        )?;
        Ok(Self { folder, recording: path::absolute(recording)?, cupti })
    }

    pub fn driver_folder(&self) -> &Path {
        self.folder.path()
    }

    /// Makes the command and its children use the stand-ins, also where NVIDIA's are installed. A replay's
    /// stacks would be those of the player, so it has none.
    pub fn surround<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .env("LD_LIBRARY_PATH", self.driver_folder())
            .env("CUWAKE_CUPTI", &self.cupti)
            .env("STAND_IN_RECORDING", &self.recording)
            .env("CUWAKE_NO_STACKS", "1")
    }

    /// The same for a program that launches on the simulated GPU, and whose stacks are its own.
    pub fn simulate_gpu<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        self.surround(command).env("STAND_IN_LIVE", "1").env_remove("CUWAKE_NO_STACKS")
    }
}
