//! The relocatable folder.

use anyhow::{Context, Result};
use cuwake_tests::{Built, target_dir, workspace_root};
use std::fs;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to put bin, lib, include and share [default: target/dist]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn build(arguments: &Arguments) -> Result<()> {
    let (built, root) = (Built::release()?, workspace_root());
    let dist = arguments.output.clone().unwrap_or(target_dir()?.join("dist"));
    let (share, gpu_tests) = (dist.join("share/cuwake"), dist.join("share/cuwake/gpu-tests"));

    install(&built.file("cuwake"), &dist.join("bin"))?;
    install(&built.file("libcuwake.so"), &dist.join("lib"))?;
    install(&root.join("collector/include/cuwake.h"), &dist.join("include"))?;
    for licence in ["LICENSE-MIT", "LICENSE-APACHE"] {
        install(&root.join(licence), &share)?;
    }
    for folder in ["", "programs"] {
        for entry in fs::read_dir(root.join("tests/gpu").join(folder))? {
            let file = entry?.path();
            if file.is_file() {
                install(&file, &gpu_tests.join(folder))?;
            }
        }
    }
    for tool in ["saxpy", "libtap.so"] {
        install(&built.file(tool), &gpu_tests.join("programs"))?;
    }
    println!("{}", dist.display());
    Ok(())
}

/// Replaces the file rather than writing into it, which would crash a job that has it loaded.
fn install(file: &Path, folder: &Path) -> Result<()> {
    let name = file.file_name().context("no file name")?;
    let unfinished = folder.join(name).with_extension("new");
    fs::create_dir_all(folder)
        .and_then(|()| fs::copy(file, &unfinished))
        .and_then(|_| fs::rename(&unfinished, folder.join(name)))
        .with_context(|| format!("cannot copy {} to {}", file.display(), folder.display()))
}
