"""Makes a skill's dependencies importable. The node installs them when they are first needed."""

import importlib
import os
import site
import sys
import sysconfig
from contextlib import suppress

from .. import host
from ..host import HOST
from .catalog import SKILLS, Skill
from .install import INTERPRETER

# The entries of `sys.path` that skills have added. They hold for this node alone, so no snapshot keeps them.
ON_PATH: set[str] = set()
# The skills that added those entries, in order. Snapshots store this list instead.
EXPOSED: list[str] = []

_OWN_PACKAGES = sysconfig.get_path("purelib")


async def install(skill: Skill) -> None:
    """Installs ahead of the import, which would otherwise block the event loop."""
    if _are_missing(skill):
        await host.call("install_skill", name=skill.name)


def expose(skill: Skill, may_call: bool) -> None:
    if _are_missing(skill):
        if not may_call:
            raise ImportError(f"the dependencies of skill {skill.name} are not installed on this node")
        host.call_blocking("install_skill", name=skill.name)
    before = set(sys.path)
    if (source := os.path.join(skill.folder, "src")) not in before:
        sys.path.append(source)
    if skill.dependencies and (packages := os.path.join(skill.dependencies, INTERPRETER)) not in before:
        # Before the kernel's own packages, so the versions that the skill asked for win.
        place = sys.path.index(_OWN_PACKAGES) if _OWN_PACKAGES in before else len(sys.path)
        sys.path.insert(place, packages)
        site.addsitedir(packages)
        importlib.invalidate_caches()
        _note_use(skill)
    ON_PATH.update(set(sys.path) - before)
    if skill.name not in EXPOSED:
        EXPOSED.append(skill.name)


def restore(names: list[str]) -> list[str]:
    """Exposes these skills' dependencies, which saved values may need. Returns remarks for the model."""
    remarks = []
    for skill in (SKILLS[name] for name in names if name in SKILLS):
        try:
            expose(skill, may_call=False)
        except ImportError as error:
            remarks.append(f"Until its next use, {error}.")
    return remarks


def _are_missing(skill: Skill) -> bool:
    return skill.dependencies is not None and not os.path.isdir(os.path.join(skill.dependencies, INTERPRETER))


def _note_use(skill: Skill) -> None:
    """Records the use, so that after a move the next node installs the dependencies before it restores."""
    with suppress(OSError):
        (HOST.session_dir / "skills-used").mkdir(exist_ok=True)
        (HOST.session_dir / "skills-used" / skill.name).touch()
