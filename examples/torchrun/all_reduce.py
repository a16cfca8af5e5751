"""One checked all-reduce of 64 MiB. Nothing in a program has to know of Railyard."""

import os

import torch
import torch.distributed as dist


def main() -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    rank, ranks = dist.get_rank(), dist.get_world_size()

    values = torch.full((16 << 20,), rank + 1, dtype=torch.int32, device=device)
    dist.all_reduce(values)
    if not values.eq(ranks * (ranks + 1) // 2).all():
        raise SystemExit(f"rank {rank}: the sum is wrong")
    print(f"rank {rank} of {ranks}: the sum is right")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
