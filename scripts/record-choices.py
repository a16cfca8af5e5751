#!/usr/bin/env python3
"""Prints what an NCCL tuner plugin chooses, as a table for `railyard tune import`. See docs/tuner.md.

It only calls ncclTunerPlugin_v6, and needs no GPU and no network.
"""

import argparse
import csv
import ctypes
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from ctypes import byref, c_double, c_float, c_int, c_size_t, c_uint64, c_void_p
from functools import partial
from typing import TypeVar

COLLECTIVES = {"all_gather": 2, "reduce_scatter": 3, "all_reduce": 4}
ALGORITHMS = ["Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"]
PROTOCOLS = ["LL", "LL128", "Simple"]
CELLS = [f"{algorithm}/{protocol}" for algorithm in ALGORITHMS for protocol in PROTOCOLS]
NODES = "2,3,4,6,8,12,16,24,32,48,64,96,128,192,256,512,1024"
LAST_POWER = 38
# Every power of two, and 15 sizes between each and the next. A range that holds none of them is found only if the
# answers on its two sides differ.
PROBES = sorted({(16 + step << power) // 16 for power in range(LAST_POWER) for step in range(17)})

# aws-ofi-nccl's tuner is silent on a host without EFA, so hwloc is given a host with one device.
SETS = " ".join(f'{kind}{name}="0x1"' for kind in ("", "complete_") for name in ("cpuset", "nodeset"))
HOST = f"""<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0">
<object type="Machine" os_index="0" {SETS} allowed_cpuset="0x1" allowed_nodeset="0x1">
<object type="NUMANode" os_index="0" {SETS}/>
<object type="PU" os_index="0" {SETS}/>
<object type="PCIDev" pci_busid="0000:00:01.0" pci_type="0200 [1d0f:efa1] [1d0f:efa1] 00"/>
</object>
</topology>
"""

Answer = TypeVar("Answer")
Row = list[object]

LOGGER = ctypes.CFUNCTYPE(None)(lambda: None)
INIT = ctypes.CFUNCTYPE(c_int, c_void_p, c_uint64, c_size_t, c_size_t, c_void_p, c_void_p, c_void_p)
CHOOSE = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_size_t, c_int, c_void_p, c_int, c_int, c_int, c_void_p)
CHUNK = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_size_t, c_int, c_int, c_int, c_void_p)


def check(result: int, call: str) -> None:
    if result != 0:
        raise ValueError(f"the tuner's {call} returned {result}")


class Tuner:
    """One communicator's context, which lasts as long as the process."""

    def __init__(self, library: str, nodes: int, ranks_per_node: int) -> None:
        table = (c_size_t * 5).in_dll(ctypes.CDLL(library), "ncclTunerPlugin_v6")
        self.context = c_void_p()
        self.get_coll_info = CHOOSE(table[2])
        self.get_chunk_size = CHUNK(table[4]) if table[4] else None
        domains = (c_int * 3)(nodes, ranks_per_node, ranks_per_node)
        constants = (c_double * 512)()
        check(INIT(table[1])(byref(self.context), 1, nodes * ranks_per_node, nodes, LOGGER, domains, constants), "init")

    def choice(self, collective: int, size: int) -> tuple[str, int]:
        """All costs start equal, so a choice shows as the one that is lowered."""
        costs = (c_float * len(CELLS))(*[1.0] * len(CELLS))
        channels = c_int(0)
        shape = len(ALGORITHMS), len(PROTOCOLS)
        check(self.get_coll_info(self.context, collective, size, 1, costs, *shape, 0, byref(channels)), "getCollInfo")
        cost, cell = min((cost, cell) for cost, cell in zip(costs[:], CELLS) if cost >= 0)
        return (cell, channels.value) if cost < 1 else ("", 0)

    def chunk(self, collective: int, cell: str, size: int) -> int:
        """As NCCL asks: for the bytes of one channel."""
        chunk = c_size_t(0)
        if self.get_chunk_size:
            algorithm, protocol = divmod(CELLS.index(cell), len(PROTOCOLS))
            result = self.get_chunk_size(self.context, collective, size, algorithm, protocol, 1, byref(chunk))
            check(result, "getChunkSize")
        return chunk.value


def ranges(ask: Callable[[int], Answer]) -> Iterator[tuple[int, int, Answer]]:
    """The first and last size of each answer, to the byte."""
    first = low = 1
    answer = ask(first)
    for probe in PROBES:
        while ask(probe) != answer:
            high = probe
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if ask(middle) == answer else (low, middle)
            yield first, low, answer
            first, low, answer = high, high, ask(high)
        low = probe
    yield first, low, answer


def rows_of_job(tuner: Tuner, collective: int) -> Iterator[Row]:
    for first, last, (cell, channels) in ranges(partial(tuner.choice, collective)):
        yield [first, last, cell, channels or "", ""]
    for cell in CELLS:
        if any(tuner.chunk(collective, cell, 1 << power) for power in range(LAST_POWER)):
            for first, last, chunk in ranges(partial(tuner.chunk, collective, cell)):
                if chunk:
                    yield [first, last, cell, "", chunk]


def rows_of_platform(library: str, node_counts: list[int], platform: str) -> list[Row]:
    os.environ["OFI_NCCL_FORCE_PRODUCT_NAME"] = f"{platform}.48xlarge"
    rows: list[Row] = []
    for ranks_per_node in (1, 2, 4, 8):
        tuners = {nodes: Tuner(library, nodes, ranks_per_node) for nodes in node_counts}
        for name, number in COLLECTIVES.items():
            found = [[platform, name, ranks_per_node, nodes, *row]
                     for nodes, tuner in tuners.items() for row in rows_of_job(tuner, number)]
            # Silence on one rank or on a whole node is kept, so that nothing is inferred there from the other.
            if ranks_per_node in (1, 8) or any(row[6] for row in found):
                rows += found
    if not any(row[6] for row in rows):
        raise ValueError(f"the tuner chooses nothing on {platform}. Is that a family that it knows?")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the tuner plugin's path")
    parser.add_argument("platforms", nargs="+", help="instance families, such as p5en")
    parser.add_argument("--nodes", default=NODES, help="node counts (default: %(default)s)")
    options = parser.parse_args()
    try:
        record = partial(rows_of_platform, options.library, [int(count) for count in options.nodes.split(",")])
        with tempfile.NamedTemporaryFile("w", suffix=".xml") as host:
            print(HOST, file=host, flush=True)
            os.environ["HWLOC_XMLFILE"] = host.name
            # A plugin may learn its platform only once in a process.
            with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
                tables = pool.map(record, options.platforms, chunksize=1)
    except (OSError, ValueError) as error:
        sys.exit(f"record-choices: {error}")
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow("platform collective ranks_per_node nodes first_bytes last_bytes choice channels chunk_bytes".split())
    for table in tables:
        out.writerows(table)


if __name__ == "__main__":
    main()
