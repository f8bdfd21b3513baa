"""Makes a loopback port of this network namespace answer on the loopback of others too.

Arguments: the port, then the names of the namespaces. Prints a line once all of them listen.
"""

import asyncio
import contextlib
import ctypes
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

PORT, NAMESPACES = int(sys.argv[1]), sys.argv[2:]


def listen_within(namespace):
    """Moves only the calling thread. The socket stays in the namespace that it was made in."""
    with open(f"/run/netns/{namespace}") as handle:
        if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), 0) != 0:
            raise OSError(os.strerror(ctypes.get_errno()))
    return socket.create_server(("127.0.0.1", PORT))


async def copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def forward(reader, writer):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", PORT)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


async def main():
    with ThreadPoolExecutor(1) as thread:
        listeners = list(thread.map(listen_within, NAMESPACES))
    servers = [await asyncio.start_server(forward, sock=listener) for listener in listeners]
    print("listening", flush=True)
    await asyncio.gather(*(server.serve_forever() for server in servers))


asyncio.run(main())
