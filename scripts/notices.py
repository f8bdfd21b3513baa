#!/usr/bin/env python3
"""The licence notices that must travel with the binary, gathered from the crates' own files.

Run as a program, it writes them where the wheel takes them from.
"""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from checkout import CHECKOUT, metadata, output

FILE = "THIRD-PARTY-NOTICES"
LICENCE_FILE = re.compile(r"licen[cs]e|^copying|^copyright|^notice", re.IGNORECASE)
RULE = "=" * 100
INTRODUCTION = """\
The troupe binary holds the crates listed here, unchanged. The source of each is published in Rust's package
registry under that name and version. It also holds Rust's standard library (MIT OR Apache-2.0) and SQLite
(public domain). Its table of models is drawn from the npm package @earendil-works/pi-ai and from models.dev
(both MIT).

The crates' licence files follow the list, each text once. For a crate that ships none, the list names its
authors, and the terms are the standard text of its licence.
"""


def _linked_crates(packages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    # `cargo metadata` also lists what only tests, build scripts and unused features need.
    command = ["cargo", "tree", "--locked", "--package", "troupe-cli", "--edges", "normal,no-proc-macro"]
    linked = {tuple(line.split()[:2]) for line in output(*command, "--prefix", "none").splitlines()}
    return [
        crate for crate in packages if crate["source"] and (crate["name"], f"v{crate['version']}") in linked
    ]


def _texts(crate: dict[str, Any]) -> list[str]:
    folder = Path(crate["manifest_path"]).parent
    paths = {path for path in folder.rglob("*") if LICENCE_FILE.search(path.name) and path.suffix != ".rs"}
    if crate["license_file"]:
        paths.add(folder / crate["license_file"])
    return [path.read_text("utf-8", "replace").strip("\n") for path in sorted(paths) if path.is_file()]


def render(packages: list[dict[str, Any]]) -> str:
    listing = []
    users: dict[str, list[str]] = defaultdict(list)
    for crate in sorted(_linked_crates(packages), key=lambda crate: (crate["name"], crate["version"])):
        title, texts = f"{crate['name']} {crate['version']}", _texts(crate)
        authors = "" if texts else f"by {', '.join(crate['authors']) or 'its contributors'}"
        listing.append("  ".join(filter(None, [title, crate["license"], crate["repository"], authors])))
        for text in dict.fromkeys(texts):
            users[text].append(title)
    sections = [f"{RULE}\n{', '.join(titles)}\n{RULE}\n\n{text}\n" for text, titles in users.items()]
    return "\n".join([INTRODUCTION, *listing, "", *sections])


if __name__ == "__main__":
    (CHECKOUT / FILE).write_text(render(metadata()["packages"]), "utf-8")
