"""The tuner's comparisons: what a query costs, and what a learnt profile gains under real NCCL."""

import argparse
import re
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness import Contender, local_network, output_of, print_heading, print_rows, size_name, take_turns


def compare_queries(options: argparse.Namespace, plugins: Sequence[Contender]) -> None:
    """The time of a tuner's query, and of making a context, for --ranks on --nodes."""

    def measure(contender: Contender) -> dict[str, float]:
        program = options.build / "bench/tuner_bench"
        command = list(map(str, [program, contender.path, options.nodes, options.ranks]))
        query, context = map(float, output_of(command, contender.environment({})).split())
        return {"A query (ns)": query, "A context (us)": context / 1e3}

    print_heading(plugins)
    print_rows(take_turns(plugins, options.rounds, measure))


def compare_tuning(options: argparse.Namespace, plugins: Sequence[Contender]) -> None:
    """Sweeps and fits on one GPU, then times all-reduce at the sizes in between: by default, tuned and forced."""
    plugin = plugins[0]
    network = {**local_network(options), "NCCL_NET": "Libfabric"}
    perf = [str(options.build / "tests/gpu/collectives"), "--perf", "--ranks", str(options.ranks), "-f", "2"]
    tune = [str(options.build / "railyard"), "tune"]

    def measure(contender: Contender) -> dict[str, float]:
        output = output_of([*perf, "-b", "24", "-e", "12m"], contender.environment(network))
        rows = re.findall(r"^ *(\d+) +\d+ +uint32 +sum +-1 +(\S+)(?: +\S+){3} +(\S+)", output, re.MULTILINE)
        return {f"{size_name(int(size))} (us)": min(map(float, times)) for size, *times in rows}

    with tempfile.TemporaryDirectory() as folder:
        profile = f"{folder}/profile.toml"
        sweep = [*tune, "sweep", "--dir", folder, "--", *perf, "-b", "16", "-e", "16m"]
        subprocess.run(sweep, env=plugin.environment(network), check=True)
        subprocess.run([*tune, "fit", folder, "-o", profile], check=True)
        settings: dict[str, dict[str, str]] = {"NCCL's default": {}, "tuned": {"OFI_NCCL_TUNER_PROFILE": profile}}
        for log in sorted(Path(folder).glob("*-*.log")):
            algorithm, protocol = log.stem.split("-")
            settings[f"{algorithm} {protocol}"] = {"NCCL_ALGO": algorithm, "NCCL_PROTO": protocol}
        contenders = [Contender(label, plugin.path, {**plugin.variables, **own}) for label, own in settings.items()]
        samples = take_turns(contenders, options.rounds, measure)

    print_heading(contenders)
    print_rows(samples)
    medians = [[statistics.median(values) for values in row] for row in samples.values()]
    over_best = statistics.geometric_mean(row[1] / min(row[2:]) for row in medians)
    over_default = statistics.geometric_mean(row[1] / row[0] for row in medians)
    print(f"\nGeometric means of the tuned time: {over_best:.3f}x the best forced, {over_default:.3f}x NCCL's default.")
