"""This checkout, and what Cargo knows of it."""

import json
import subprocess
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parent.parent


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, cwd=CHECKOUT, encoding="utf-8")


def metadata() -> Any:
    """The workspace and its dependencies, on this system."""
    host = output("rustc", "--print", "host-tuple").strip()
    return json.loads(
        output("cargo", "metadata", "--locked", "--format-version=1", "--filter-platform", host)
    )
