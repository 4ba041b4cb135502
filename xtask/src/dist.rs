//! The relocatable folder.

use crate::{nvidia, output_of};
use anyhow::{Context, Result};
use cuwake_tests::{Built, target_dir, workspace_root};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Each shell, and where under `share` it looks.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/cuwake"),
    ("zsh", "zsh/site-functions/_cuwake"),
    ("fish", "fish/vendor_completions.d/cuwake.fish"),
];

const PKG_CONFIG: &str = concat!(
    "prefix=${pcfiledir}/../..\n\n",
    "Name: cuwake\n",
    "Description: A flight recorder for CUDA\n",
    "Version: ",
    env!("CARGO_PKG_VERSION"),
    "\nCflags: -I${prefix}/include\n",
    "Libs: -L${prefix}/lib -Xlinker -rpath=${prefix}/lib -lcuwake\n",
);

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to put bin, lib, include and share [default: target/dist]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Run on glibc 2.28 and later, not only on this machine's (needs `pip install cargo-zigbuild ziglang`)
    #[arg(long)]
    portable: bool,
}

pub fn build(arguments: &Arguments) -> Result<()> {
    let built = if arguments.portable { Built::portable() } else { Built::release() }?;
    let root = workspace_root();
    let dist = arguments.output.clone().unwrap_or(target_dir()?.join("dist"));
    let (share, gpu_tests) = (dist.join("share/cuwake"), dist.join("share/cuwake/gpu-tests"));

    install_module(&built, &dist)?;
    install(&built.file("libcuwake.so"), &dist.join("lib"))?;
    if let Err(error) = install_cupti(&dist) {
        eprintln!(
            "warning: the package gets no CUPTI of its own, and will use the program's: {error:#}"
        );
    }
    install(&root.join("collector/include/cuwake.h"), &dist.join("include"))?;
    write(&dist.join("lib/pkgconfig/cuwake.pc"), PKG_CONFIG)?;
    for (shell, file) in COMPLETIONS {
        let script = output_of(Command::new(built.file("cuwake")).args(["completions", shell]))?;
        write(&dist.join("share").join(file), &script)?;
    }
    for licence in ["LICENSE-MIT", "LICENSE-APACHE"] {
        install(&root.join(licence), &share)?;
    }

    install_all(&root.join("examples"), &share.join("examples"))?;
    for folder in ["", "programs", "programs/diagnoses"] {
        install_all(&root.join("tests/gpu").join(folder), &gpu_tests.join(folder))?;
    }
    for tool in ["saxpy", "windows", "libtap.so"] {
        install(&built.file(tool), &gpu_tests.join("programs"))?;
    }
    println!("{}", dist.display());
    Ok(())
}

/// Beside each libcuwake.so, with NVIDIA's licence.
fn install_cupti(dist: &Path) -> Result<()> {
    let cupti = nvidia::fetch_bundled()?;
    let files = [cupti.file("nvidia/*/lib/libcupti.so.13")?, cupti.file("*.dist-info/licenses/*")?];
    for folder in ["lib/cuwake-cupti", "lib/python/cuwake/cuwake-cupti"] {
        files.iter().try_for_each(|file| install(file, &dist.join(folder)))?;
    }
    Ok(())
}

/// The Python module, with the library and the command that it uses.
pub fn install_module(built: &Built, dist: &Path) -> Result<()> {
    let module = dist.join("lib/python/cuwake");
    install_all(&workspace_root().join("python/cuwake"), &module)?;
    install(&built.file("libcuwake.so"), &module)?;
    install(&built.file("cuwake"), &dist.join("bin"))
}

fn write(file: &Path, content: &str) -> Result<()> {
    fs::create_dir_all(file.parent().context("no folder")?)?;
    fs::write(file, content).with_context(|| format!("cannot write {}", file.display()))
}

fn install_all(source: &Path, folder: &Path) -> Result<()> {
    for entry in fs::read_dir(source)? {
        let file = entry?.path();
        if file.is_file() {
            install(&file, folder)?;
        }
    }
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
