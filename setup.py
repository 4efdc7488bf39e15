"""Builds the command into the wheel, as a script, so that no Python starts in front of it."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path

from setuptools import Command, Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel

COMMAND = "./cmd/clusterenv"
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


def go(*args: str) -> str:
    if not shutil.which("go"):
        raise SystemExit("building clusterenv needs Go on the PATH; install it, or install a wheel")
    return subprocess.run(["go", *args], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def version() -> str:
    """Return $VERSION, or the commit's tag, or a development version that names the commit."""
    described = os.environ.get("VERSION", "")
    if not described and shutil.which("git"):
        described = subprocess.run(["git", "describe", "--tags", "--always"], capture_output=True, text=True).stdout
    if release := re.fullmatch(r"v?(\d+(?:\.\d+)+(?:(?:a|b|rc)\d+)?)(?:-(\d+)-(g\w+))?", described.strip()):
        return f"{release[1]}.post{release[2]}+{release[3]}" if release[2] else release[1]
    return "0.dev0+" + (".".join(re.findall(r"[A-Za-z0-9]+", described)) or "unknown")


def platform_tag(binary: Path) -> str:
    """Return the tag of the oldest system on which the binary runs."""
    system, architecture, cgo = go("env", "GOOS", "GOARCH", "CGO_ENABLED").split()
    if system == "darwin":
        return "macosx_12_0_" + architecture.replace("amd64", "x86_64")
    if system != "linux" or architecture not in MACHINES:
        raise SystemExit(f"clusterenv runs on Linux (amd64, arm64) and macOS, not on {system}/{architecture}")
    machine = MACHINES[architecture]
    if cgo == "0":
        return f"manylinux_2_17_{machine}.musllinux_1_1_{machine}"
    minors = [int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", binary.read_bytes())]
    return f"manylinux_2_{max(17, *minors)}_{machine}" if minors else f"linux_{machine}"


class BuildCommand(Command):  # type: ignore[misc]
    """Takes the place of build_scripts."""

    def initialize_options(self) -> None:
        self.build_dir = self.executable = self.force = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build", ("build_scripts", "build_dir"))

    def get_source_files(self) -> list[str]:
        return []

    def run(self) -> None:
        flags = f"-s -w -X main.version={self.distribution.get_version()}"
        go("build", "-trimpath", "-buildvcs=false", "-ldflags", flags, "-o", f"{self.build_dir}/clusterenv", COMMAND)


class BuildWheel(bdist_wheel):  # type: ignore[misc]
    def get_tag(self) -> tuple[str, str, str]:
        self.run_command("build_scripts")
        return "py3", "none", platform_tag(Path(self.get_finalized_command("build_scripts").build_dir, "clusterenv"))

    def write_wheelfile(self, wheelfile_base: str, *args: str) -> None:
        """Also add the licences of Go and of the modules in the binary."""
        super().write_wheelfile(wheelfile_base, *args)
        template = "{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}"
        modules = {"go " + go("env", "GOROOT"), *go("list", "-deps", "-f", template, COMMAND).splitlines()} - {""}
        for module, directory in (line.split(" ", 1) for line in modules):
            for file in Path(directory).iterdir():
                if file.is_file() and file.name.lower().startswith(("license", "licence", "notice")):
                    copy = Path(wheelfile_base, "licenses", module, file.name)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)


class PlatformDistribution(Distribution):  # type: ignore[misc]
    def has_ext_modules(self) -> bool:
        return True


setup(
    version=version(),
    license="Apache-2.0",
    scripts=[COMMAND],
    distclass=PlatformDistribution,
    cmdclass={"build_scripts": BuildCommand, "bdist_wheel": BuildWheel},
)
