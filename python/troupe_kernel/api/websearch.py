"""Searches the web: `print(await websearch("query"))`."""

import json
import sys

from troupe_kernel import checks, search
from troupe_kernel.modules import make_callable

__all__ = ["run"]

_RESULTS, _MOST_RESULTS, _SECONDS = 5, 20, 30.0
_CUT = "\n[cut at max_output]"


async def run(
    query: str, *, max_output: int = 8192, timeout: float | None = None, num_results: int | None = None
) -> str:
    """Returns each result's title, link and snippet. By default it asks for 5, and waits 30 seconds."""
    import asyncio

    if not checks.text("query", query).strip():
        raise ValueError("the query is empty")
    count = _RESULTS if num_results is None else checks.count("num_results", num_results)
    if not 1 <= count <= _MOST_RESULTS:
        raise ValueError(f"num_results must be from 1 to {_MOST_RESULTS}")
    room, seconds = checks.count("max_output", max_output), checks.optional_seconds("timeout", timeout)
    results = await asyncio.to_thread(search.search, query, count, seconds or _SECONDS)
    text = "\n\n".join(
        f"{n}. {title}\n{link}\n{snippet}" for n, (title, link, snippet) in enumerate(results, 1)
    )
    text = text or f"No results for {json.dumps(query, ensure_ascii=False)}."
    return text if len(text) <= room else (text[: max(room - len(_CUT), 0)] + _CUT)[:room]


# For `from websearch import websearch`.
websearch = sys.modules[__name__]
make_callable(websearch, run)
