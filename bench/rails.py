"""Comparisons over rails that are capped, slow or dead. See docs/benchmarks.md."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from harness import MIB, Contender, cap, capped_hosts, local_network, net_bench, output_of, run_pair, take_turns
from harness import print_heading, print_rows, size_name

FOUR_RAILS = ["rail0", "rail1", "rail2", "rail3"]


def on_rails(rails: Sequence[str]) -> dict[str, str]:
    return {"FI_PROVIDER": "tcp", "OFI_NCCL_DEVICES": "+".join(rails)}


def stream_rate(options: argparse.Namespace, hosts: Sequence[list[str]], rails: Sequence[str], one: Contender) -> float:
    """MB/s of a 1 MiB stream. For the yardstick, the sum of what each rail carries alone."""
    command = net_bench(options, "stream", MIB, 200 * len(rails) if one.path else 100)
    runs = [command] if one.path else [[*command, "--bare", rail] for rail in rails]
    seconds = [run_pair([host + run for host in hosts], one.environment(on_rails(rails))) for run in runs]
    return sum(MIB / each / 1e6 for each in seconds)


def compare_on_two_rails(options: argparse.Namespace, plugins: Sequence[Contender]) -> None:
    """A 1 MiB stream over two capped rails, beside the sum of bare fi_writedata on each. Needs root."""
    rails = FOUR_RAILS[:2]
    figure = f"Stream, 1 MiB, 2 rails of {options.rate} Mbit/s (MB/s)"
    contenders = [Contender("bare fi_writedata"), *plugins]
    with capped_hosts(rails, options.rate) as hosts:
        print_heading(contenders)
        samples = take_turns(contenders, options.rounds, lambda one: {figure: stream_rate(options, hosts, rails, one)})
        print_rows(samples)


def compare_with_a_slow_rail(options: argparse.Namespace, plugins: Sequence[Contender]) -> None:
    """The same over four rails, of which one has a quarter of the others' speed. Needs root."""
    figure = f"Stream, 1 MiB, 3 rails of {options.rate} Mbit/s and one of a quarter (MB/s)"
    contenders = [Contender("bare fi_writedata"), *plugins]
    with capped_hosts(FOUR_RAILS, options.rate) as hosts:
        for host in hosts:
            cap(host, FOUR_RAILS[1], options.rate // 4)
        print_heading(contenders)
        print_rows(
            take_turns(contenders, options.rounds, lambda one: {figure: stream_rate(options, hosts, FOUR_RAILS, one)})
        )


@contextmanager
def dead_rail(host: list[str], rail: str, rate: int) -> Iterator[None]:
    output_of([*host, "tc", "qdisc", "replace", "dev", rail, "root", "pfifo", "limit", "0"])
    try:
        yield
    finally:
        cap(host, rail, rate)


def compare_failover(options: argparse.Namespace, plugins: Sequence[Contender]) -> None:
    """The first plugin with failover off, on, and on with one of four capped rails dead. Needs root."""
    off, on, dead = (
        replace(plugins[0], label=label, variables={**plugins[0].variables, "OFI_NCCL_FAILOVER": value})
        for label, value in (("Failover off", "0"), ("On", "1"), ("On, first rail dead", "1"))
    )
    with capped_hosts(FOUR_RAILS, options.rate) as hosts:

        def capped(one: Contender) -> dict[str, float]:
            with ExitStack() as stack:
                if one is dead:
                    stack.enter_context(dead_rail(hosts[0], FOUR_RAILS[0], options.rate))
                rate = stream_rate(options, hosts, FOUR_RAILS, one)
            return {f"Stream, 1 MiB, 4 rails of {options.rate} Mbit/s (MB/s)": rate}

        print_heading([off, on, dead])
        print_rows(take_turns([off, on, dead], options.rounds, capped))

    def uncapped(one: Contender) -> dict[str, float]:
        def seconds(kind: str, size: int, count: int) -> float:
            command = net_bench(options, kind, size, count)
            return run_pair([command, command], one.environment(local_network(options)))

        figures = {f"One-way latency, {size_name(n)} (us)": seconds("latency", n, 10000) * 1e6 for n in (8, 65536)}
        return {"Stream, 1 MiB, loopback (MB/s)": MIB / seconds("stream", MIB, 2000) / 1e6, **figures}

    print_rows(take_turns([off, on], options.rounds, uncapped))
