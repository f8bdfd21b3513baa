"""This family's skills, as the node has described them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    # It is for the user to invoke, so the model is not offered it.
    hidden: bool
    # This node's copy.
    folder: str
    # The folder in `src/`, if it is a Python package.
    package: str | None
    # Where its dependencies are installed, if it has any.
    dependencies: str | None

    @property
    def module(self) -> str | None:
        return self.package and self.package.replace("-", "_")


SKILLS: dict[str, Skill] = {}
