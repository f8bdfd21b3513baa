"""Troupe, Codex and pi, each set up to run one prompt against the scripted model."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from builds import TARGET
from rig import Delta, Node

PACKAGES = ("@openai/codex@0.177.4", "@earendil-works/pi-coding-agent@1.11.0")
INSTALLED = TARGET / "bench-peers"
WINDOW = 1_000_000

CODEX_CONFIG = """
model = "script-model"
model_provider = "script"
model_context_window = {window}
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false

[model_providers.script]
name = "script"
base_url = "{url}"
wire_api = "responses"
"""


@dataclass(frozen=True)
class Product:
    name: str
    # Takes a scratch home and the model's address, and returns the command, to which the prompt is added.
    set_up: Callable[[Node, str], list[str | Path]]
    tool: str
    arguments: Callable[[str], dict[str, object]]

    def call(self, command: str, number: int) -> list[Delta]:
        function = {"name": self.tool, "arguments": json.dumps(self.arguments(command))}
        return [{"tool_calls": [{"index": 0, "id": f"call_{number}", "function": function}]}]


def install_peers() -> None:
    stamp = INSTALLED / "packages.txt"
    if not stamp.exists() or stamp.read_text().split() != list(PACKAGES):
        install: list[str | Path] = ["npm", "install", "--ignore-scripts", "--prefix", INSTALLED, *PACKAGES]
        subprocess.run(install, stdout=sys.stderr, check=True)
        stamp.write_text("\n".join(PACKAGES))


def _codex(node: Node, url: str) -> list[str | Path]:
    home = node.home.with_name("codex")
    home.mkdir()
    (home / "config.toml").write_text(CODEX_CONFIG.format(window=WINDOW, url=url))
    node.environment |= {"HOME": str(home), "CODEX_HOME": str(home)}
    # The program itself, without the script that starts it through Node.js.
    program = next(INSTALLED.glob("node_modules/@openai/codex-*/vendor/*/bin/codex"))
    return [program, "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"]


def _pi(node: Node, url: str) -> list[str | Path]:
    home = node.home.with_name("pi")
    (home / ".pi/agent").mkdir(parents=True)
    model = {"id": "script-model", "contextWindow": WINDOW}
    provider = {"api": "openai-completions", "baseUrl": url, "apiKey": "unused", "models": [model]}
    (home / ".pi/agent/models.json").write_text(json.dumps({"providers": {"script": provider}}))
    node.environment |= {"HOME": str(home), "PI_OFFLINE": "1"}
    return [INSTALLED / "node_modules/.bin/pi", "--model", "script/script-model", "-p"]


TROUPE = Product(
    "Troupe", lambda node, _: [node.binary, "-p"], "ipython", lambda line: {"code": f"%%bash\n{line}"}
)
PEERS = (
    Product("Codex", _codex, "exec_command", lambda line: {"cmd": line, "login": False}),
    Product("pi", _pi, "bash", lambda line: {"command": line}),
)
