#!/usr/bin/env python3
"""Checks torch.distributed's collectives on one GPU, with each rank a process that NCCL takes for a host of its own."""

import argparse
import datetime
import os
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing

SIZES = [8, 100, 8 << 10, 64 << 10, 1000004, 16 << 20, 256 << 20]


def input_of(rank, count, salt):
    """Differs by rank, position and run, and is small enough that sums do not overflow."""
    return ((torch.arange(count, device="cuda") * 40503 + rank * 7919 + salt) % 16777213).to(torch.int32)


def all_reduce(rank, inputs):
    output = inputs[rank].clone()
    dist.all_reduce(output)
    return output, sum(inputs)


def all_gather(rank, inputs):
    blocks = [one.chunk(len(inputs))[0] for one in inputs]
    output = torch.zeros_like(inputs[rank])
    dist.all_gather_into_tensor(output, blocks[rank])
    return output, torch.cat(blocks)


def reduce_scatter(rank, inputs):
    expected = sum(inputs).chunk(len(inputs))[rank]
    output = torch.zeros_like(expected)
    dist.reduce_scatter_tensor(output, inputs[rank])
    return output, expected


def broadcast(rank, inputs):
    output = inputs[rank].clone()
    dist.broadcast(output, src=1)
    return output, inputs[1]


def send_recv(rank, inputs):
    following, previous = (rank + 1) % len(inputs), (rank - 1) % len(inputs)
    output = torch.zeros_like(inputs[rank])
    operations = [dist.P2POp(dist.isend, inputs[rank], following), dist.P2POp(dist.irecv, output, previous)]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    return output, inputs[previous]


def all_to_all(rank, inputs):
    output = torch.zeros_like(inputs[rank])
    dist.all_to_all_single(output, inputs[rank])
    return output, torch.cat([one.chunk(len(inputs))[rank] for one in inputs])


# With whether each rank deals in an equal block of the buffer.
COLLECTIVES = [
    (all_reduce, False),
    (all_gather, True),
    (reduce_scatter, True),
    (broadcast, False),
    (send_recv, False),
    (all_to_all, True),
]


def join(rank, ranks, store):
    os.environ.update(NCCL_HOSTID=f"railyard-rank-{rank}", NCCL_MNNVL_ENABLE="0", NCCL_RAS_ENABLE="0")
    dist.init_process_group(
        "nccl",
        init_method=f"file://{store}",
        rank=rank,
        world_size=ranks,
        timeout=datetime.timedelta(seconds=120),
        device_id=torch.device("cuda:0"),
    )


def run_rank(rank, ranks, folder):
    join(rank, ranks, f"{folder}/store")
    for number, (collective, in_blocks) in enumerate(COLLECTIVES):
        for size in SIZES:
            count = max(size // 4 // ranks, 1) * ranks if in_blocks else size // 4
            output, expected = collective(rank, [input_of(one, count, size + number) for one in range(ranks)])
            if not torch.equal(output, expected):
                raise AssertionError(f"{collective.__name__} of {size} bytes is wrong on rank {rank}")
        if rank == 0:
            print(f"{collective.__name__}: right from 8 B to 256 MiB on {ranks} ranks", flush=True)
    dist.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, choices=range(2, 9))
    ranks = parser.parse_args().ranks
    print(f"PyTorch {torch.__version__}, NCCL {'.'.join(map(str, torch.cuda.nccl.version()))}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, args=(ranks, folder), nprocs=ranks)


if __name__ == "__main__":
    main()
