"""Keeps an agent that works in a copy of a folder from reaching the original through its environment."""

import ast
import glob
import os
import re
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# Each ties git to one repository, wherever that is.
_GIT_LOCATIONS = {
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
}
_SETUPTOOLS_MAPPING = re.compile(r"^MAPPING\b[^=]*= *(\{.*\})$", re.MULTILINE)


@dataclass(frozen=True)
class Copy:
    top: str
    # The folders that `top` is a copy of, directly or through other copies.
    sources: list[str]
    # The node's own folders, which may lie inside a source and are never copied.
    exempt: list[str]

    def isolate(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Paths into a source lead to the same place in the copy."""
        kept = {
            name: self._redirect(value) for name, value in variables.items() if name not in _GIT_LOCATIONS
        }
        # An editable install imports from the source, whatever the working folder. `PYTHONPATH` outranks it.
        roots = [moved for root in _editable_roots(variables) if (moved := self._moved(root)) != root]
        if roots:
            entries = [*filter(None, kept.get("PYTHONPATH", "").split(os.pathsep)), *roots]
            kept["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(entries))
        return kept

    def prune_import_path(self) -> None:
        """The kernel's own Python may have such an install too."""
        sys.path[:] = [
            entry for entry in sys.path if entry.startswith(sys.prefix) or self._moved(entry) == entry
        ]

    def _redirect(self, value: str) -> str:
        if "/" not in value:
            return value
        known = sorted({self.top, *self.exempt, *self.sources}, key=len, reverse=True)
        # Whole names only, so that /a/shop does not match in /a/shop2 or /b/a/shop. `-I/a/shop` does.
        pattern = rf"(?:(?<![\w.-])|(?<=-[A-Za-z]))({'|'.join(map(re.escape, known))})(?![\w.-])"
        value = re.sub(pattern, lambda found: self.top if found[1] in self.sources else found[1], value)
        return os.pathsep.join(map(self._moved, value.split(os.pathsep)))

    def _moved(self, path: str) -> str:
        """Also knows a path that gets to a source through a link, or that starts with `~/`."""
        whole = os.path.expanduser(path) if path.startswith("~/") else path
        if not os.path.isabs(whole):
            return path
        # The last name stays unresolved at first, since a virtual environment's python links out of it.
        folder, name = os.path.split(whole)
        for real in (Path(os.path.realpath(folder), name), Path(os.path.realpath(whole))):
            holders = [top for top in (self.top, *self.exempt, *self.sources) if real.is_relative_to(top)]
            if holders:
                nearest = max(holders, key=len)
                return str(self.top / real.relative_to(nearest)) if nearest in self.sources else path
        return path


def _editable_roots(variables: Mapping[str, str]) -> Iterator[str]:
    """The source folders that editable installs add to any Python that the agent may run."""
    for folder in _package_folders(variables):
        for file in glob.glob(os.path.join(glob.escape(folder), "*.pth")):
            yield from (line for line in _read(file).splitlines() if os.path.isabs(line))
        for file in glob.glob(os.path.join(glob.escape(folder), "__editable__*_finder.py")):
            if found := _SETUPTOOLS_MAPPING.search(_read(file)):
                with suppress(ValueError, SyntaxError):
                    for module, path in ast.literal_eval(found[1]).items():
                        yield str(Path(path).parents[module.count(".")])


def _package_folders(variables: Mapping[str, str]) -> list[str]:
    prefixes = [variables.get("VIRTUAL_ENV"), variables.get("CONDA_PREFIX"), site.getuserbase(), sys.prefix]
    patterns = [glob.escape(prefix) for prefix in prefixes if prefix]
    for entry in filter(os.path.isabs, variables.get("PATH", "").split(os.pathsep)):
        prefix, name = os.path.split(glob.escape(entry.rstrip("/")))
        # pyenv's shims stand for any of its versions.
        patterns.append(os.path.join(prefix, "versions", "*") if name == "shims" else prefix)
    return [
        found for each in dict.fromkeys(patterns) for found in glob.glob(f"{each}/lib/python3*/*-packages")
    ]


def _read(file: str) -> str:
    with suppress(OSError):
        return os.fsdecode(Path(file).read_bytes())
    return ""
