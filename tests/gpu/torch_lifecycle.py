#!/usr/bin/env python3
"""Checks what training and inference jobs do around their collectives: CUDA graphs, restarts and DDP."""

import argparse
import gc
import os
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing

from torch_collectives import input_of, join

RANKS = 2
REPLAYS = 1000
ROUNDS = 100
WARM_ROUNDS = 20


def expect_sum(output, salt, what):
    if not torch.equal(output, sum(input_of(one, len(output), salt) for one in range(RANKS))):
        raise AssertionError(f"{what} is wrong")


def check_all_reduce(rank, salt, group=None):
    for count in (2, 300_000):
        output = input_of(rank, count, salt)
        dist.all_reduce(output, group=group)
        expect_sum(output, salt, f"all-reduce {salt} of {count} elements")


def graphs(rank, folder):
    join(rank, RANKS, f"{folder}/store")
    check_all_reduce(rank, 0)
    buffers = [input_of(rank, count, 0) for count in (2, 5000, 300_000)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            for buffer in buffers:
                dist.all_reduce(buffer)
        for replay in range(REPLAYS):
            for buffer in buffers:
                buffer.copy_(input_of(rank, len(buffer), replay))
            graph.replay()
            for buffer in buffers:
                expect_sum(buffer, replay, f"replay {replay} of {len(buffer)} elements")
    del graph  # NCCL waits for a communicator's graphs to go.
    dist.destroy_process_group()
    return f"{REPLAYS} replays right"


def usage():
    """Resident MiB, open descriptors and threads."""
    gc.collect()
    with open("/proc/self/statm") as statm:
        resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
    return resident, len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))


def restarts(rank, folder):
    """Each round ends with no communicator left, which is when NCCL unloads its plugin."""
    for number in range(ROUNDS):
        join(rank, RANKS, f"{folder}/store-{number}")
        part = dist.new_group(list(range(RANKS)))  # By ncclCommSplit.
        check_all_reduce(rank, 3 * number, part)
        check_all_reduce(rank, 3 * number + 1)
        # Both ranks have the same communicators now, so the GPU's free memory can be compared.
        if number in (WARM_ROUNDS, ROUNDS - 1):
            now = (*usage(), -(torch.cuda.mem_get_info()[0] >> 20))
            if number == WARM_ROUNDS:
                before = now
            dist.barrier()
        if number % 3 == 0:
            dist.destroy_process_group(part)
            check_all_reduce(rank, 3 * number + 2)
        if number % 2 == 0:
            dist.destroy_process_group()
        else:
            dist.barrier()
            dist.distributed_c10d._abort_process_group()
    growth = dict(zip(("host MiB", "descriptors", "threads", "GPU MiB"), (b - a for a, b in zip(before, now))))
    # One leaked buffer, socket or thread a round would be far above these.
    if any(grown > limit for grown, limit in zip(growth.values(), (40, 8, 4, 40))):
        raise AssertionError(f"rank {rank} grew by {growth} in {ROUNDS - 1 - WARM_ROUNDS} rounds")
    return f"{ROUNDS} rounds right, and the growth after round {WARM_ROUNDS} is {growth}"


def ddp(rank, folder):
    """The losses are printed exactly, to be compared between networks."""
    join(rank, RANKS, f"{folder}/store")
    torch.manual_seed(1)
    layers = [torch.nn.Linear(256, 2048), torch.nn.Tanh(), torch.nn.Linear(2048, 256)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).cuda(), bucket_cap_mb=1)
    optimiser = torch.optim.Adam(model.parameters())
    torch.manual_seed(2 + rank)
    losses = []
    for _ in range(50):
        batch = torch.randn(128, 256).cuda()
        loss = torch.nn.functional.mse_loss(model(batch), batch.flip(1))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    dist.destroy_process_group()
    if losses[-1] > losses[0] / 2:
        raise AssertionError(f"the model does not learn: {losses}")
    return "losses " + " ".join(map(repr, losses))


SCENARIOS = {scenario.__name__: scenario for scenario in (graphs, restarts, ddp)}


def run_rank(rank, name, folder):
    result = SCENARIOS[name](rank, folder)
    if rank == 0:
        print(f"{name}: {result}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=SCENARIOS)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, args=(parser.parse_args().scenario, folder), nprocs=RANKS)


if __name__ == "__main__":
    main()
