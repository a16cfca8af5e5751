"""The tuner's comparisons: what a query costs, and what a learnt profile gains under real NCCL."""

import argparse
import json
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import MIB, Contender, output_of, print_heading, print_rows, size_name, take_turns
from matrix import Site

SWEPT_SIZES = ("-b", "16", "-f", "2")
LEFT_OUT_SIZES = ("-b", "24", "-f", "4")
# The real GPU is nowhere near the simulated machine's NICs.
NETWORKS: Mapping[str, Mapping[str, str]] = {
    "tcp": {},
    "p5en": {"NCCL_NET_GDR_LEVEL": "SYS", "NCCL_MAX_NCHANNELS": "2"},
}


def compare_queries(options: argparse.Namespace, plugins: Sequence[Contender]) -> None:
    """The time of a tuner's query, and of making a context, for --ranks on --nodes."""

    def measure(contender: Contender) -> dict[str, float]:
        program = options.build / "bench/tuner_bench"
        command = list(map(str, [program, contender.path, options.nodes, options.ranks]))
        query, context = map(float, output_of(command, contender.environment({})).split())
        return {"A query (ns)": query, "A context (us)": context / 1e3}

    print_heading(plugins)
    print_rows(take_turns(plugins, options.rounds, measure))


def learn(site: Site, perf: Sequence[object], folder: Path) -> dict[str, str]:
    """Sweeps and fits. Gives the variables of each contender: no tuner, that again, tuned, and each forced choice."""
    plugin, tune, profile = site.plugins[0], [site.options.build / "railyard", "tune"], folder / "profile.toml"
    sweep = json.loads(site.run(plugin, *tune, "sweep", "--json", "--dir", folder, "--", *perf, *SWEPT_SIZES))
    site.run(plugin, *tune, "fit", folder, "-o", profile)
    untuned = "OFI_NCCL_TUNER_TYPE=INTERNAL"
    settings = {"no tuner": untuned, "no tuner again": untuned, "tuned": f"OFI_NCCL_TUNER_PROFILE={profile}"}
    for algorithm, protocol in (run["name"].split("-") for run in sweep["runs"] if not run["error"]):
        settings[f"{algorithm} {protocol}"] = f"{untuned} NCCL_ALGO={algorithm} NCCL_PROTO={protocol}"
    return settings


def time_in_turns(site: Site, perf: Sequence[object], settings: Mapping[str, str]) -> dict[str, list[list[float]]]:
    """Each turn is a new communicator of one process, as loading NCCL for every rank takes longer than the turn."""
    labels = list(settings)
    turns = [(first + step) % len(labels) for first in range(site.options.rounds) for step in range(len(labels))]
    output = site.run(site.plugins[0], *perf, *LEFT_OUT_SIZES, "--under", *(settings[labels[turn]] for turn in turns))
    samples: dict[str, list[list[float]]] = {}
    for turn, table in zip(turns, output.split("# Collective test starting")[1:], strict=True):
        for size, *times in re.findall(r"^ *(\d+) +\d+ +uint32 +sum +-1 +(\S+)(?: +\S+){3} +(\S+)", table, re.M):
            row = samples.setdefault(f"{size_name(int(size))} (us)", [[] for _ in labels])
            row[turn].append(min(map(float, times)))
    return samples


def print_ratios(what: str, ratios: Sequence[float]) -> None:
    print(f"- {what}: {statistics.geometric_mean(ratios):.3f}x in the geometric mean, {max(ratios):.3f}x at worst")


def compare_tuning(options: argparse.Namespace, plugins: Sequence[Contender]) -> None:
    """Sweeps and fits on one GPU into --out, then times all-reduce at sizes in between: untuned, tuned and forced."""
    largest = 64 * MIB // options.ranks
    perf = [options.build / "tests/gpu/collectives", "--perf", "--ranks", options.ranks, "-e", largest]
    for name in (name for name in NETWORKS if name in plugins[0].sites):
        site = Site(options, plugins, name, {"NCCL_NET": "Libfabric", **NETWORKS[name]})
        settings = learn(site, perf, options.out.absolute() / f"{name}-{options.ranks}")
        samples = time_in_turns(site, perf, settings)
        print(f"\n{options.ranks} ranks on {name}\n")
        print_heading([Contender(label) for label in settings])
        print_rows(samples)
        medians = [[statistics.median(values) for values in row] for row in samples.values()]
        print()
        print_ratios("Tuned over the best forced (target: a mean of 1.03)", [row[2] / min(row[3:]) for row in medians])
        print_ratios("Tuned over no tuner (target: 1.05 at worst)", [row[2] / row[0] for row in medians])
        print_ratios("No tuner over the best forced", [row[0] / min(row[3:]) for row in medians])
        print_ratios("Noise, as no tuner over itself", [row[1] / row[0] for row in medians])
