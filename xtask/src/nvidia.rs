//! NVIDIA's CUPTI releases, fetched as Python wheels into the target folder.

use anyhow::{Context, Result};
use std::path::PathBuf;
use std::process::Command;

/// A release on disk, with the headers that CUPTI's include.
pub struct Unpacked {
    folder: PathBuf,
}

/// Downloads a CUDA release such as `12.8`, or `newest`. Numbered ones are kept for the next time.
pub fn fetch(release: &str) -> Result<Unpacked> {
    let folder = cuwake_tests::target_dir()?.join("nvidia").join(release);
    let version = if release == "newest" { String::new() } else { format!("=={release}.*") };
    let wheels = match release.starts_with("12.") {
        true => ["cupti-cu12", "runtime-cu12", "nvcc-cu12"],
        false => ["cupti", "runtime", "crt"],
    };
    if version.is_empty() || !folder.exists() {
        crate::run(
            Command::new("python3")
                .args([
                    "-m",
                    "pip",
                    "install",
                    "--quiet",
                    "--upgrade",
                    "--no-deps",
                    "--only-binary=:all:",
                ])
                .env("PIP_ROOT_USER_ACTION", "ignore")
                .arg("--target")
                .arg(&folder)
                .args(wheels.map(|wheel| format!("nvidia-cuda-{wheel}{version}"))),
        )?;
    }
    Ok(Unpacked { folder })
}

impl Unpacked {
    pub fn include_flags(&self) -> Result<Vec<String>> {
        let folders = self.find("nvidia/*/include")?;
        Ok(folders.iter().map(|folder| format!("-I{}", folder.display())).collect())
    }

    pub fn file(&self, pattern: &str) -> Result<PathBuf> {
        let found = self.find(pattern)?.pop();
        found.with_context(|| format!("no {pattern} in {}", self.folder.display()))
    }

    fn find(&self, pattern: &str) -> Result<Vec<PathBuf>> {
        let folder = glob::Pattern::escape(&self.folder.to_string_lossy());
        Ok(glob::glob(&format!("{folder}/{pattern}"))?.collect::<Result<_, _>>()?)
    }
}
