#!/usr/bin/env python3
"""Measures NCCL network plugins side by side over TCP, and prints a Markdown table. See docs/benchmarks.md."""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from harness import KIB, MIB, Contender, local_network, net_bench, output_of, run_pair, take_turns
from harness import print_heading, print_rows, size_name
from rails import compare_failover, compare_on_two_rails, compare_with_a_slow_rail
from tuning import compare_queries, compare_tuning

BARE = Contender("bare fi_writedata")


def compare_on_loopback(options: argparse.Namespace, plugins: Sequence[Contender]) -> None:
    """Latency and stream bandwidth between two processes, beside bare fi_writedata."""

    def measure(kind: str, size: int, count: int, contender: Contender) -> dict[str, float]:
        command = net_bench(options, kind, size, count) + ([] if contender.path else ["--bare", options.interface])
        seconds = run_pair([command, command], contender.environment(local_network(options)))
        if kind == "latency":
            return {f"One-way latency, {size_name(size)} (us)": seconds * 1e6}
        return {f"Stream, {size_name(size)} (MB/s)": size / seconds / 1e6}

    print_heading([BARE, *plugins])
    latencies = [("latency", 8, 20000), ("latency", 4 * KIB, 20000), ("latency", 64 * KIB, 5000)]
    streams = [("stream", 64 * KIB, 20000), ("stream", MIB, 2000), ("stream", 4 * MIB, 400)]
    for row in latencies + streams:
        print_rows(take_turns([BARE, *plugins], options.rounds, partial(measure, *row)))


def instructions_in(profile: str, library: Path) -> int:
    """The instructions that a callgrind profile counts in one library, without those of the calls that it makes."""
    total = 0
    inside = is_call = False
    for line in profile.splitlines():
        if line.startswith("ob="):
            inside = Path(line[3:]).resolve() == library.resolve()
        elif inside and not is_call and (cost := re.fullmatch(r"\d+ (\d+)", line)):
            total += int(cost[1])
        is_call = line.startswith("calls=")
    return total


def compare_instructions(options: argparse.Namespace, plugins: Sequence[Contender]) -> None:
    """Instructions inside each library for one message, both ends, counted by callgrind."""

    def count(contender: Contender, size: int, messages: int) -> int:
        assert contender.path
        with tempfile.NamedTemporaryFile("r") as profile:
            valgrind = ["valgrind", "-q", "--tool=callgrind", "--compress-strings=no", "--compress-pos=no"]
            command = [*valgrind, f"--callgrind-out-file={profile.name}", *net_bench(options, "loop", size, messages)]
            output_of(command, contender.environment(local_network(options)))
            return instructions_in(profile.read(), contender.path)

    def measure(size: int, contender: Contender) -> dict[str, float]:
        each = (count(contender, size, 5500) - count(contender, size, 500)) / 5000
        return {f"Instructions for a message, {size_name(size)}": each}

    print_heading(plugins)
    for size in (8, 4 * KIB, 8 * KIB, 64 * KIB):
        print_rows(take_turns(plugins, 1, partial(measure, size)))


def compare_under_nccl(options: argparse.Namespace, plugins: Sequence[Contender]) -> None:
    """All-reduce by real NCCL on one GPU, beside NCCL's own socket transport."""

    def measure(contender: Contender) -> dict[str, float]:
        network = {"NCCL_NET": "Libfabric"} if contender.path else {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none"}
        command = [str(options.build / "tests/gpu/collectives"), "--time", "--ranks", str(options.ranks)]
        output = output_of(command, contender.environment({**local_network(options), **network}))
        rows = re.findall(r"^all-reduce +(\d+) B +([\d.]+) us$", output, re.MULTILINE)
        return {f"All-reduce, {options.ranks} ranks, {size_name(int(size))} (us)": float(time) for size, time in rows}

    contenders = [Contender("NCCL's sockets"), *plugins]
    print_heading(contenders)
    print_rows(take_turns(contenders, options.rounds, measure))


COMPARISONS = {
    "loopback": compare_on_loopback,
    "rails": compare_on_two_rails,
    "slow-rail": compare_with_a_slow_rail,
    "failover": compare_failover,
    "instructions": compare_instructions,
    "nccl": compare_under_nccl,
    "queries": compare_queries,
    "tuning": compare_tuning,
}


def parse_plugin(parser: argparse.ArgumentParser, words: Sequence[str]) -> Contender:
    if len(words) < 2 or not Path(words[1]).is_file() or not all("=" in word for word in words[2:]):
        parser.error(f"--plugin {' '.join(words)}: give a label, the path of a library, and then any NAME=VALUE")
    pairs = (word.partition("=") for word in words[2:])
    return Contender(words[0], Path(words[1]).absolute(), {name: value for name, _, value in pairs})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="comparisons:\n" + "\n".join(f"  {name:13} {run.__doc__}" for name, run in COMPARISONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("comparison", choices=COMPARISONS)
    parser.add_argument(
        "--plugin", action="append", nargs="+", required=True, metavar="WORD", help="LABEL PATH [NAME=VALUE ...]"
    )
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder (default: build)")
    parser.add_argument("--rounds", type=int, default=9, help="runs of each contender (default: 9)")
    parser.add_argument("--interface", default="lo", help="whose address both ends use (default: lo)")
    parser.add_argument("--rate", type=int, default=2000, help="each capped rail's Mbit/s (default: 2000)")
    parser.add_argument("--ranks", type=int, default=2, help="for nccl, queries and tuning (default: 2)")
    parser.add_argument("--nodes", type=int, default=2, help="for queries (default: 2)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    try:
        COMPARISONS[options.comparison](options, [parse_plugin(parser, words) for words in options.plugin])
    except (OSError, subprocess.SubprocessError) as error:
        sys.exit(f"compare.py: {error}")


if __name__ == "__main__":
    main()
