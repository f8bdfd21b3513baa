"""Writes config/src/catalogue.jsonl from the table of models in the npm package @earendil-works/pi-ai.

python3 scripts/catalogue.py "$(npm pack --silent @earendil-works/pi-ai@latest)"
"""

import json
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

TARGET = Path(__file__).parent.parent / "config/src/catalogue.jsonl"
# Each preset, with its name in the table.
HOSTS = {
    **{name: name for name in ("anthropic", "openai", "openrouter", "deepseek", "groq", "xai", "mistral")},
    **{name: name for name in ("together", "cerebras", "fireworks")},
    "gemini": "google",
    "moonshot": "moonshotai",
}
LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
# The table lists these only where a model has them, and the rest only where it lacks them.
RARE_LEVELS = ("xhigh", "max")


def read(archive: tarfile.TarFile, name: str) -> Any:
    file = archive.extractfile(f"package/{name}")
    if not file:
        sys.exit(f"the package has no file {name}")
    return json.load(file)


def levels(model: dict[str, Any]) -> list[str]:
    names = model.get("thinkingLevelMap", {})
    return [level for level in LEVELS if model["reasoning"] and names.get(level, level not in RARE_LEVELS)]


def price(cost: dict[str, Any]) -> dict[str, Any] | None:
    """The table has zero for a rate that it does not know."""
    if min(cost["input"], cost["output"]) <= 0:
        return None
    rates = {"input": "input", "output": "output", "cache_read": "cacheRead", "cache_write": "cacheWrite"}
    found = {ours: round(cost[theirs], 6) for ours, theirs in rates.items() if cost[theirs]}
    if tiers := cost.get("tiers"):
        # The lowest threshold with the highest rates, so that a limit errs on the safe side.
        found["long"] = {
            "above": min(tier["inputTokensAbove"] for tier in tiers),
            **{rate: round(max(tier[rate] for tier in tiers), 6) for rate in ("input", "output")},
        }
    return found


def rows(archive: tarfile.TarFile) -> Iterator[list[Any]]:
    for host, theirs in HOSTS.items():
        by_api = read(archive, f"dist/providers/data/{theirs}.json").values()
        models = {each["id"]: each for api in by_api for each in api.values() if each["type"] == "chat"}
        for id, model in sorted(models.items()):
            if not id.endswith(":batch"):
                limits = model["contextWindow"], model["maxTokens"]
                yield [host, id, *limits, price(model["cost"]), levels(model)]


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tarfile.open(sys.argv[1]) as archive:
        package = read(archive, "package.json")
        credit = {
            "source": f"{package['name']} {package['version']}, which draws on models.dev",
            "license": package["license"],
            "columns": ["host", "id", "context_window", "max_output_tokens", "price", "levels"],
        }
        lines = [json.dumps(row, separators=(",", ":")) + "\n" for row in (credit, *rows(archive))]
    TARGET.write_text("".join(lines))


if __name__ == "__main__":
    main()
