"""Fills the wheel with the folder that `cargo xtask dist --portable` builds."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class DistHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("cargo"):
            sys.exit("Building cuwake needs Rust, and cargo is not on PATH.")
        dist = Path(self.root, "target/wheel")
        shutil.rmtree(dist, ignore_errors=True)
        subprocess.run(
            ["cargo", "xtask", "dist", "--portable", "--output", dist],
            cwd=self.root,
            env=os.environ | {"CARGO_ZIGBUILD_PYTHON_PATH": sys.executable},
            check=True,
        )
        # The tests stay out, and the wheel has the licences in its own metadata.
        shutil.rmtree(dist / "share/cuwake")

        # The environment gets the same layout, so the command finds the library in ../lib.
        build_data["shared_scripts"] = {str(dist / "bin/cuwake"): "cuwake"}
        data = (file for file in dist.glob("*/**/*") if file.is_file() and file.parent != dist / "bin")
        build_data["shared_data"] = {str(file): str(file.relative_to(dist)) for file in data}
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-manylinux_2_28_{platform.machine()}"
