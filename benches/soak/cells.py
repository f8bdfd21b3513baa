"""What runs in the kernels."""

import asyncio
import os
from pathlib import Path
from typing import Any

from . import letters
from .ledger import Json, Ledger

# Enough output for contexts to fill up and be compacted.
FILLER = "lorem ipsum " * 60


async def obey(cell: str, names: dict[str, Any], orders: list[Json]) -> None:
    ledger = Ledger(Path(os.environ["SOAK_FOLDER"]))
    ledger.note("ran", cell=cell, after=names.get("last_cell"), has_files=os.path.exists("notes.txt"))
    for number, order in enumerate(orders):
        await _ORDERS[order["do"]](ledger, names, f"{cell}.{number}", order)
    if cell.startswith("c"):
        names["last_cell"] = cell
    print(FILLER)


def _failure(error: RuntimeError) -> str:
    return "unknown" if "not known whether" in str(error) else "refused"


async def _mail(ledger: Ledger, names: dict[str, Any], token: str, order: Json) -> None:
    send, text, mode = names["agent_message"].send, letters.write(token, order["then"]), order["mode"]
    ledger.note("offered", token=token, mode=mode, by="agent")
    try:
        if order["role"] == "all":
            receipts = (await send("all", text, mode=mode))["receipts"]
        else:
            receipts = [await send(text, receiver_role=order["role"], receiver_name=order["to"], mode=mode)]
    except RuntimeError as error:
        ledger.note(_failure(error), token=token, why=str(error))
    else:
        taken = [receipt["receiver"] for receipt in receipts if receipt["deliveryStatus"] != "failed"]
        ledger.note("acknowledged", token=token, to=taken)


async def _spawn(ledger: Ledger, names: dict[str, Any], token: str, order: Json) -> None:
    name = order["name"]
    ledger.note("offered", token=token, mode="task", by="spawn")
    try:
        await names["rlm"](letters.write(token, order["then"]), name=name, node=order["node"], context=name)
    except RuntimeError as error:
        ledger.note(_failure(error), token=token, why=str(error))
    else:
        ledger.note("acknowledged", token=token, to=[name])


async def _beat(ledger: Ledger, names: dict[str, Any], token: str, order: Json) -> None:
    """Its ticks order its own end, so it must tick at least once."""
    text = letters.write(token, [{"do": "end_beat", "label": token}])
    try:
        await names["rlm_heartbeat"].create(text, interval="2s", label=token, delivery_mode=order["mode"])
    except RuntimeError as error:
        ledger.note("unknown", token=token, why=str(error))
    else:
        ledger.note("timer", token=token, kind="agent_heartbeat", least=1, most=None)


async def _end_beat(ledger: Ledger, names: dict[str, Any], token: str, order: Json) -> None:
    for beat in (await names["rlm_heartbeat"].list())["heartbeats"]:
        if beat["label"] == order["label"]:
            await names["rlm_heartbeat"].delete(beat["id"])


async def _nap(ledger: Ledger, names: dict[str, Any], token: str, order: Json) -> None:
    ledger.mark(order["mark"]).write_text(str(os.getpid()))
    await asyncio.sleep(order["seconds"])


async def _shell(ledger: Ledger, names: dict[str, Any], token: str, order: Json) -> None:
    shell = await asyncio.create_subprocess_shell(f"echo {token} > notes.txt; sleep 0.3")
    await shell.wait()


async def _job(ledger: Ledger, names: dict[str, Any], token: str, order: Json) -> None:
    job = names["bash"](f"sleep {order['seconds']}; echo {token}; exit 3")
    ledger.note("job", id=job.id, token=token, awaits=order["awaits"])
    if order["awaits"]:
        result = await job
        if "cause" not in result and (result.exit_code, result.output) != (3, f"{token}\n"):
            ledger.note("broke", what=f"the job {token}", why=repr(result))


async def _compact(ledger: Ledger, names: dict[str, Any], token: str, order: Json) -> None:
    await names["compact"].run()


_ORDERS = {
    "mail": _mail,
    "spawn": _spawn,
    "beat": _beat,
    "end_beat": _end_beat,
    "nap": _nap,
    "shell": _shell,
    "job": _job,
    "compact": _compact,
}
