"""Keeps an agent that works in a copy of a folder from reaching the original through its environment."""

import ast
import glob
import os
import re
import shutil
import site
import subprocess
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from . import layers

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
# The files of a virtual environment that hold absolute paths to itself or to the project.
_FILES_WITH_PATHS = (
    "bin/*",
    *(f"lib/*/site-packages/{name}" for name in ("*.pth", "*.egg-link", "__editable__*")),
)
_LARGEST_SCRIPT = 1024 * 1024
_LAYER_SECONDS = 20


@dataclass(frozen=True)
class Copy:
    top: str
    # The folders that `top` is a copy of, directly or through other copies.
    sources: list[str]
    # The node's own folders, which may lie inside a source and are never copied.
    exempt: list[str]
    # Holds what `%pip` has installed for the project.
    packages: str | None = None

    def holds(self, path: str) -> bool:
        return Path(path).is_relative_to(self.top)

    @cached_property
    def layers_folder(self) -> Path:
        """The folder for this copy's own installs. Creating it also removes those of deleted copies."""
        parent = Path(self.packages or os.path.dirname(self.top), "copies")
        folder = parent / f"{zlib.crc32(os.fsencode(self.top)):08x}"
        if not folder.exists():
            for link in parent.glob("*/top"):
                if not link.exists():
                    shutil.rmtree(link.parent, ignore_errors=True)
            with suppress(OSError):
                folder.mkdir(parents=True)
                (folder / "top").symlink_to(self.top)
        return folder

    def isolate(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Rewrites the variables so that paths into a source folder point into the copy."""
        kept = {
            name: self._redirect(value) for name, value in variables.items() if name not in _GIT_LOCATIONS
        }
        on_path = _package_folders(variables)
        copied = [str(each) for venv in self._venvs for each in venv.glob("lib/*/site-packages")]
        # An editable install imports from the source, whatever the working folder. `PYTHONPATH` outranks it.
        if roots := self._moved_roots([*on_path, *layers.package_folders(), *copied]):
            entries = [*filter(None, kept.get("PYTHONPATH", "").split(os.pathsep)), *roots]
            kept["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(entries))
        active = kept.get("VIRTUAL_ENV") or kept.get("CONDA_PREFIX")
        is_shared = bool(active and not self.holds(active))
        if self._lacks_venv(venv := variables.get("VIRTUAL_ENV", "")):
            # The copy's own stays first, in case a set-up script or the agent creates it.
            own = os.path.join(kept["VIRTUAL_ENV"], "bin")
            path = kept.get("PATH", "").split(os.pathsep)
            if own in path:
                path.insert(path.index(own) + 1, os.path.join(venv, "bin"))
                kept["PATH"], is_shared = os.pathsep.join(path), True
        if is_shared or self._moved_roots(each for each in on_path if self._moved(each) == each):
            kept |= self._layer_over_shared_python(kept.get("PATH", "").split(os.pathsep))
        return kept

    def relocate_venvs(self) -> None:
        """Rewrites the source's paths in virtual environments that `.worktreeinclude` copied here."""
        for venv in self._venvs:
            activate = _read(str(venv / "bin/activate"))
            if self._replace_sources(activate) == activate or not self._is_ignored(venv / "bin/activate"):
                continue
            for file in (file for pattern in _FILES_WITH_PATHS for file in venv.glob(pattern)):
                with suppress(OSError):
                    if not file.is_symlink() and file.stat().st_size <= _LARGEST_SCRIPT:
                        text = _read(str(file))
                        if "\0" not in text and (moved := self._replace_sources(text)) != text:
                            file.write_bytes(os.fsencode(moved))

    @cached_property
    def _venvs(self) -> list[Path]:
        patterns = ("*/pyvenv.cfg", "*/*/pyvenv.cfg")
        return [found.parent for pattern in patterns for found in Path(self.top).glob(pattern)]

    def _lacks_venv(self, venv: str) -> bool:
        """Whether it lies in a source folder, and was not copied."""
        return os.path.isdir(venv) and not os.path.isdir(self._redirect(venv))

    def _is_ignored(self, file: Path) -> bool:
        """Only ignored files may be rewritten, since other changes would be merged into the source."""
        with suppress(OSError):
            return not subprocess.call(["git", "-C", self.top, "check-ignore", "-q", file])
        return False

    def _moved_roots(self, folders: Iterable[str]) -> list[str]:
        return [moved for root in _editable_roots(folders) if (moved := self._moved(root)) != root]

    def _layer_over_shared_python(self, path: list[str]) -> dict[str, str]:
        """Adds a private environment, so that `pip install -e .` cannot point the user's at the copy."""
        pythons = ((place, os.path.join(entry, "python3")) for place, entry in enumerate(path))
        found = (each for each in pythons if not self.holds(each[1]) and os.access(each[1], os.X_OK))
        place, python = next(found, (0, ""))
        prefix = self.layers_folder / f"path-{zlib.crc32(os.fsencode(python)):08x}"
        if python and not prefix.exists():
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run([python, "-I", layers.__file__, prefix], timeout=_LAYER_SECONDS, check=False)
        if not prefix.exists():
            return {}
        layered = {"PATH": os.pathsep.join([*path[:place], str(prefix / "bin"), *path[place:]])}
        is_first = not any(self.holds(entry) and Path(entry).name == "bin" for entry in path[:place])
        return layered | ({"VIRTUAL_ENV": str(prefix)} if is_first else {})

    def prune_import_path(self) -> None:
        """Drops the entries of `sys.path` that an editable install points at a source folder."""
        sys.path[:] = [
            entry for entry in sys.path if entry.startswith(sys.prefix) or self._moved(entry) == entry
        ]

    def _redirect(self, value: str) -> str:
        if "/" not in value:
            return value
        return os.pathsep.join(map(self._moved, self._replace_sources(value).split(os.pathsep)))

    def _replace_sources(self, text: str) -> str:
        known = sorted({self.top, *self.exempt, *self.sources}, key=len, reverse=True)
        # Whole names only, so that /a/shop does not match in /a/shop2 or /b/a/shop. `-I/a/shop` does.
        pattern = rf"(?:(?<![\w.-])|(?<=-[A-Za-z]))({'|'.join(map(re.escape, known))})(?![\w.-])"
        return re.sub(pattern, lambda found: self.top if found[1] in self.sources else found[1], text)

    def _moved(self, path: str) -> str:
        """The same path in the copy. It handles symlinks into a source, and a leading `~/`."""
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


def _editable_roots(folders: Iterable[str]) -> Iterator[str]:
    """The source folders that editable installs in these add to the import path."""
    for folder in dict.fromkeys(folders):
        for file in glob.glob(os.path.join(glob.escape(folder), "*.pth")):
            yield from (line for line in _read(file).splitlines() if os.path.isabs(line))
        for file in glob.glob(os.path.join(glob.escape(folder), "__editable__*_finder.py")):
            if found := _SETUPTOOLS_MAPPING.search(_read(file)):
                with suppress(ValueError, SyntaxError):
                    for module, path in ast.literal_eval(found[1]).items():
                        yield str(Path(path).parents[module.count(".")])


def _package_folders(variables: Mapping[str, str]) -> list[str]:
    """The package folders of every Python that a command may run."""
    prefixes = [variables.get("VIRTUAL_ENV"), variables.get("CONDA_PREFIX"), site.getuserbase()]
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
