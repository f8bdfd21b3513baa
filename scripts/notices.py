"""The licence notices that must travel with the binary, gathered from the crates' own files."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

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


def _texts(crate: dict[str, Any]) -> list[str]:
    folder = Path(crate["manifest_path"]).parent
    paths = {path for path in folder.rglob("*") if LICENCE_FILE.search(path.name) and path.suffix != ".rs"}
    if crate["license_file"]:
        paths.add(folder / crate["license_file"])
    return [path.read_text("utf-8", "replace").strip("\n") for path in sorted(paths) if path.is_file()]


def render(crates: list[dict[str, Any]]) -> str:
    listing = []
    users: dict[str, list[str]] = defaultdict(list)
    for crate in sorted(crates, key=lambda crate: (crate["name"], crate["version"])):
        title, texts = f"{crate['name']} {crate['version']}", _texts(crate)
        authors = "" if texts else f"by {', '.join(crate['authors']) or 'its contributors'}"
        listing.append("  ".join(filter(None, [title, crate["license"], crate["repository"], authors])))
        for text in dict.fromkeys(texts):
            users[text].append(title)
    sections = [f"{RULE}\n{', '.join(titles)}\n{RULE}\n\n{text}\n" for text, titles in users.items()]
    return "\n".join([INTRODUCTION, *listing, "", *sections])
