"""A cell's half of a gate. This file is copied into the folder that holds the gates."""

import asyncio
from pathlib import Path


async def wait(name):
    folder = Path(__file__).parent
    with (folder / f"{name}.arrivals").open("a") as arrivals:
        arrivals.write(".")
    while not (folder / f"{name}.open").exists():
        await asyncio.sleep(0.02)
