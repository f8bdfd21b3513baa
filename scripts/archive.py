#!/usr/bin/env python3
"""Builds the release archive for this system, with its SHA-256 sum and a copy of install.sh."""

import argparse
import gzip
import hashlib
import io
import json
import os
import platform
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

import notices
from checkout import CHECKOUT, metadata, output

SYSTEMS = {"Linux": "linux", "Darwin": "macos"}
COMPLETIONS = {"bash": "troupe.bash", "zsh": "_troupe", "fish": "troupe.fish"}


def archive_name() -> str:
    """install.sh works out the same name. It has no version, so one URL can always serve the latest."""
    if platform.system() not in SYSTEMS:
        sys.exit(f"archive.py: Troupe runs on Linux and macOS, and this is {platform.system()}")
    return f"troupe-{SYSTEMS[platform.system()]}-{platform.machine().replace('arm64', 'aarch64')}"


def build() -> Path:
    command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, output(*command, "--package", "troupe-cli").splitlines())
    return Path(next(message["executable"] for message in messages if message.get("executable")))


def contents(binary: Path, packages: list[dict[str, Any]]) -> dict[str, bytes]:
    pages = sorted(path for path in (CHECKOUT / "docs").iterdir() if path.suffix in (".md", ".json"))
    documents = [CHECKOUT / "LICENSE", CHECKOUT / "README.md", *pages]
    files = {"troupe": binary.read_bytes()}
    files[notices.FILE] = notices.render(packages).encode()
    files |= {str(path.relative_to(CHECKOUT)): path.read_bytes() for path in documents}
    for shell, name in COMPLETIONS.items():
        files[f"completions/{name}"] = output(binary, "completions", shell).encode()
    return files


def pack(top: str, files: dict[str, bytes]) -> bytes:
    """Nothing of the builder goes in, so the same files always give the same sum."""
    packed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w") as archive,
    ):
        for name, data in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size, entry.mode = len(data), 0o755 if name == "troupe" else 0o644
            entry.mtime = int(os.environ.get("SOURCE_DATE_EPOCH", "1000000000"))
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, metavar="PATH", help="pack this build of the checkout")
    parser.add_argument("--output", type=Path, metavar="FOLDER", help="default: target/dist")
    parser.add_argument("--tag", help="fail unless this is `v` and the version")
    options = parser.parse_args()

    name, workspace = archive_name(), metadata()
    version = next(crate["version"] for crate in workspace["packages"] if crate["name"] == "troupe-cli")
    if options.tag not in (None, f"v{version}"):
        sys.exit(f"archive.py: the tag is {options.tag}, but Cargo.toml says {version}")
    binary = (options.binary or build()).resolve()
    if not (binary.is_file() and os.access(binary, os.X_OK)):
        sys.exit(f"archive.py: {binary} is not a program; leave out --binary to build one")
    if output(binary, "--version").split() != ["troupe", version]:
        sys.exit(f"archive.py: {binary} is not troupe {version}, which this checkout's notices describe")

    archive = pack(name, contents(binary, workspace["packages"]))
    results = {
        f"{name}.tar.gz": archive,
        f"{name}.tar.gz.sha256": f"{hashlib.sha256(archive).hexdigest()}  {name}.tar.gz\n".encode(),
        "install.sh": (CHECKOUT / "scripts" / "install.sh").read_bytes(),
    }
    folder = options.output or Path(workspace["target_directory"], "dist")
    folder.mkdir(parents=True, exist_ok=True)
    for file, data in results.items():
        (folder / file).write_bytes(data)
        print(folder / file)


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"archive.py: {error}")
