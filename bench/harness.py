"""Running contenders side by side, and printing what they measured."""

import argparse
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

TIMEOUT_SECONDS = 300
KIB = 1 << 10
MIB = 1 << 20


@dataclass(frozen=True)
class Contender:
    """A plugin with its own variables. With no path, the yardstick of the measurement."""

    label: str
    path: Path | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    sites: Sequence[str] = ()  # Where in the matrix it runs.

    def environment(self, network: Mapping[str, str]) -> dict[str, str]:
        plugin = {"NCCL_NET_PLUGIN": str(self.path)} if self.path else {}
        return {**os.environ, **network, **plugin, **self.variables}


def size_name(size: int) -> str:
    return f"{size / MIB:g} MiB" if size >= MIB else f"{size / KIB:g} KiB" if size >= KIB else f"{size} B"


def local_network(options: argparse.Namespace) -> dict[str, str]:
    return {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": options.interface, "NCCL_SOCKET_IFNAME": options.interface}


def output_of(command: Sequence[str], environment: Mapping[str, str] | None = None, stderr: int | None = None) -> str:
    return subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE, stderr=stderr, text=True, timeout=TIMEOUT_SECONDS
    ).stdout


def net_bench(options: argparse.Namespace, measure: str, size: int, count: int) -> list[str]:
    return [str(options.build / "bench/net_bench"), measure, "--size", str(size), "--count", str(count)]


def run_pair(commands: Sequence[Sequence[str]], environment: Mapping[str, str]) -> float:
    """Runs the two ends of net_bench, the leader first, and returns the leader's seconds."""
    with ExitStack() as stack:
        ends = []
        for command, end, leads in zip(commands, socket.socketpair(), (True, False)):
            with end:
                arguments = [*command, "--socket", str(end.fileno()), *(["--leads"] if leads else [])]
                process = subprocess.Popen(
                    arguments, env=environment, pass_fds=[end.fileno()], stdout=subprocess.PIPE, text=True
                )
            stack.enter_context(process)
            stack.callback(process.kill)
            ends.append(process)
        outputs = [process.communicate(timeout=TIMEOUT_SECONDS)[0] for process in ends]
        for process in ends:
            if process.returncode != 0:
                raise subprocess.CalledProcessError(process.returncode, process.args)
    return float(outputs[0])


def take_turns(
    contenders: Sequence[Contender], rounds: int, measure: Callable[[Contender], Mapping[str, float]]
) -> dict[str, list[list[float]]]:
    """For each figure that `measure` gives, every contender's samples. Who goes first changes with each round."""
    samples: dict[str, list[list[float]]] = {}
    for number in range(rounds):
        for step in range(len(contenders)):
            turn = (number + step) % len(contenders)
            for figure, value in measure(contenders[turn]).items():
                samples.setdefault(figure, [[] for _ in contenders])[turn].append(value)
    return samples


def short(value: float) -> str:
    return f"{value:,.2f}" if value < 10 else f"{value:,.1f}" if value < 100 else f"{value:,.0f}"


def with_spread(values: Sequence[float]) -> str:
    """The median, and the range around it."""
    spread = f" ({short(min(values))} to {short(max(values))})" if len(values) > 1 else ""
    return short(statistics.median(values)) + spread


def print_heading(contenders: Sequence[Contender]) -> None:
    print("| | " + " | ".join(contender.label for contender in contenders) + " |")
    print("|---" * (len(contenders) + 1) + "|")


def print_rows(samples: Mapping[str, Sequence[Sequence[float]]]) -> None:
    """Each cell after the first has its ratio to the first."""
    for figure, (first, *others) in samples.items():
        cells = [f"{with_spread(one)}, {statistics.median(one) / statistics.median(first):.2f}x" for one in others]
        print("| " + " | ".join([figure, with_spread(first), *cells]) + " |", flush=True)


def cap(host: Sequence[str], rail: str, mbits: int) -> None:
    bucket = ["tbf", "rate", f"{mbits}mbit", "burst", "256kb", "latency", "50ms"]
    output_of([*host, "tc", "qdisc", "replace", "dev", rail, "root", *bucket])


@contextmanager
def capped_hosts(rails: Sequence[str], mbits: int) -> Iterator[list[list[str]]]:
    """Two network namespaces joined by a capped link for each rail. Gives the prefix that runs a command in each."""
    names = [f"railyard-bench-{os.getpid()}-{host}" for host in (1, 2)]
    with ExitStack() as stack:
        for name in names:
            output_of(["ip", "netns", "add", name])
            stack.callback(output_of, ["ip", "netns", "delete", name])
        for number, rail in enumerate(rails):
            output_of(["ip", "-n", names[0], "link", "add", rail, "type", "veth", "peer", rail, "netns", names[1]])
            for host, name in enumerate(names, 1):
                output_of(["ip", "-n", name, "address", "add", f"10.77.{number}.{host}/24", "dev", rail])
                output_of(["ip", "-n", name, "link", "set", rail, "mtu", "9000", "up"])
                cap(["ip", "netns", "exec", name], rail, mbits)
        # The kernel takes up to a second to see a link's carrier, and libfabric lists no interface without one.
        for _ in range(50):
            if all(output_of(["ip", "-n", name, "link"]).count("state UP") == len(rails) for name in names):
                break
            time.sleep(0.1)
        yield [["ip", "netns", "exec", name] for name in names]
