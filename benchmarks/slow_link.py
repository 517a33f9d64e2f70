"""A loopback proxy that makes each silo's link to the coordinator slow and far, and meters it."""

import asyncio
import os
import re
import socket
import tempfile
import threading
import time
from collections import Counter, defaultdict, deque
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from unpooled.analyst import local

BYTES_PER_SECOND = 100e6 / 8  # in each direction
ROUND_TRIP_SECONDS = 0.040
# What is on its way, and a router's queue of one round trip's worth.
_IN_FLIGHT_SECONDS = 1.5 * ROUND_TRIP_SECONDS
_PIECE = 1 << 16


class Direction:
    """One way of one silo's link, which all its connections share."""

    def __init__(self) -> None:
        self.slow, self.bytes, self._free_at = False, 0, 0.0

    async def carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def deliver() -> None:
            while (item := await in_flight.get())[1]:
                await asyncio.sleep(item[0] - time.monotonic())
                writer.write(item[1])
                await writer.drain()
            writer.close()

        async def accept() -> None:
            while data := await reader.read(_PIECE):
                arrival = 0.0
                if self.slow:
                    self.bytes += len(data)
                    start = max(self._free_at, time.monotonic())
                    self._free_at = start + len(data) / BYTES_PER_SECOND
                    arrival = self._free_at + ROUND_TRIP_SECONDS / 2
                in_flight.put_nowait((arrival, data))
                await asyncio.sleep(arrival - _IN_FLIGHT_SECONDS - time.monotonic())
            in_flight.put_nowait((0.0, b""))

        async with asyncio.TaskGroup() as both:
            both.create_task(accept())
            both.create_task(deliver())


class Meter:
    def __init__(self, crossings: Path) -> None:
        self.directions: list[Direction] = []
        self._crossings = crossings

    def start(self) -> None:
        """The links are fast until the first call, so that what leads up to a job is quick."""
        self._crossings.write_text("")
        for direction in self.directions:
            direction.slow, direction.bytes = True, 0

    def bounds(self) -> dict:
        """Two times that no schedule of the job's messages could beat."""
        busiest = max(direction.bytes for direction in self.directions)
        round_trips = self._longest_chain() / 2
        return {
            "busiest_mb": busiest / 1e6,
            "bytes_s": busiest / BYTES_PER_SECOND,
            "link_round_trips": round_trips,
            "round_trips_s": round_trips * ROUND_TRIP_SECONDS,
        }

    def _longest_chain(self) -> int:
        """In crossings of a link, by Lamport's clocks. From silo to silo, a message makes two.

        Each lane has clocks of its own, so messages that merely coincide never form a chain.
        """
        clocks, under_way = Counter(), defaultdict(deque)
        for me, direction, peer, lane in map(str.split, self._crossings.read_text().splitlines()):
            if direction == "sent":
                crossed = 1 if "coordinator" in (me, peer) else 2
                under_way[me, peer, lane].append(clocks[me, peer, lane] + crossed)
            else:
                arrived = under_way[peer, me, lane].popleft()
                clocks[me, peer, lane] = max(clocks[me, peer, lane], arrived)
        return max(clocks.values())


@contextmanager
def slow_links():
    """A local federation started in this block has its silos dial through the proxy."""
    loop, start = asyncio.new_event_loop(), local._start
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def start_behind_proxy(program: str, folder: Path):
        if program == "silo":
            config = (folder / "config.toml").read_text()
            host, port = re.search(r'coordinator = "(127[.\d]+):(\d+)"', config).groups()
            up, down = Direction(), Direction()
            meter.directions += [up, down]

            async def serve(reader, writer) -> None:
                try:
                    far = _shallow_socket()
                    await loop.sock_connect(far, (host, int(port)))
                    far_reader, far_writer = await asyncio.open_connection(sock=far)
                    await asyncio.gather(
                        up.carry(reader, far_writer), down.carry(far_reader, writer)
                    )
                except* ConnectionError:
                    writer.close()

            near = _shallow_socket()
            near.bind((host, 0))
            asyncio.run_coroutine_threadsafe(asyncio.start_server(serve, sock=near), loop).result()
            address = f"{host}:{near.getsockname()[1]}"
            (folder / "config.toml").write_text(config.replace(f"{host}:{port}", address))
        return start(program, folder)

    paths = [str(Path(__file__).with_name("traced")), *os.environ.get("PYTHONPATH", "").split(":")]
    with (
        tempfile.NamedTemporaryFile() as file,
        mock.patch.dict(os.environ, CROSSINGS=file.name, PYTHONPATH=":".join(filter(None, paths))),
        mock.patch.object(local, "_start", start_behind_proxy),
    ):
        meter = Meter(Path(file.name))
        yield meter


def _shallow_socket() -> socket.socket:
    """Or the kernel would add megabytes of queue that no real link has."""
    made = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2 * _PIECE)
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1460)
    made.setblocking(False)
    return made
