"""What the benchmark builds for itself, under cargo's target folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target")).resolve()
IPYKERNEL = "ipykernel==7.4.0"


def cargo_release(*target: str) -> Path:
    command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics", *target]
    try:
        built = subprocess.run(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cargo could not build {target[-1]}: {error}")
    executables = (json.loads(line).get("executable") for line in built.stdout.splitlines())
    return Path([path for path in executables if path][-1])


def ipykernel_python() -> Path:
    folder = TARGET / "bench-python"
    python, stamp = folder / "bin" / "python", folder / IPYKERNEL
    if not (stamp.exists() and python.exists()):
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", IPYKERNEL]
        subprocess.run([python, *install], stdout=sys.stderr, check=True)
        stamp.touch()
    return python
