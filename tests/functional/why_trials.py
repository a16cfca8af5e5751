#!/usr/bin/env python3
"""Breaks a job of 16 ranks in seeded ways, and asks `railyard why` once about each.

It runs one job, under softefa as p5en and from the build folder. It prints a line for the sound job and for each fault,
which starts with `right`, `missed` (no blame, or the wrong kind of it) or `WRONG` (something sound is blamed).
"""

import argparse
import json
import os
import random
import signal
import subprocess
import tempfile
import time

RANKS = 16
NICS = [["rdmap67s0", "rdmap68s0"], ["rdmap69s0", "rdmap70s0"]]
HEALABLE = ["hung_rank", "unreachable_host", "dead_nic", "slow_nic", "slow_host", "late_rank", "cycle"]
WINDOW = "1.5"


class Job:
    def __init__(self, folder, has_failover):
        self.records, self.has_failover = folder, has_failover
        self.name = f"trial-{os.getpid()}"
        environment = dict(
            os.environ,
            TORCHELASTIC_RUN_ID=self.name,
            OFI_NCCL_RECORD_DIR=folder,
            OFI_NCCL_FAILOVER=str(int(has_failover)),
            FI_EFA_IFACE=",".join(NICS[0] + NICS[1]),
        )
        command = ["tests/functional/fleet", *map("+".join, NICS)]
        pipe = subprocess.PIPE
        self.fleet = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
        self.pids = list(map(int, self.fleet.stdout.readline().split()))
        assert len(self.pids) == RANKS, "the job has not started"

    def tell(self, *words):
        print(*words, file=self.fleet.stdin, flush=True)
        assert self.fleet.stdout.readline() == "done\n"

    def end(self):
        """All at once, as a scheduler does."""
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in self.pids if self.fleet.poll() is None else []:
                os.kill(pid, number)
        self.fleet.stdin.close()
        self.fleet.wait()

    def why(self, source="-", text=None):
        command = ["./railyard", "why", "--json", "--stall", "2", "--job", self.name, "--from", source]
        return json.loads(subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True).stdout)

    def ask(self, window=WINDOW, without_host=None):
        command = ["./railyard", "why", "--snapshot", "--seconds", window]
        lines = subprocess.check_output(command, text=True).splitlines()
        return self.why(text="\n".join(line for line in lines if f" host={without_host} " not in line))

    def heal(self, rank, window, looks):
        self.tell("heal")
        os.kill(self.pids[rank], signal.SIGCONT)
        fault("heal:all")
        deadline = time.monotonic() + 60
        sound_looks = 0
        while sound_looks < looks:
            answer = self.ask(window)
            sound_looks = sound_looks + 1 if answer["ok"] and "no message" not in answer["headline"] else 0
            assert time.monotonic() < deadline, f"the job has not recovered: {answer}"


def fault(text):
    subprocess.run(["./softefa", "fault", text], check=True)


def nic_fault(kind, rank, rails, *more):
    for rail in rails:
        fault(":".join([kind, f"{rank // 2}/{NICS[rank % 2][rail]}", *map(str, more)]))


def strike(job, kind, rank, chance, is_last):
    """Returns how, what the answer should have besides its verdict and host, and the seconds that it takes to show."""
    rail = chance.randrange(2)
    by_nic = {"rank": rank, "nics": [NICS[rank % 2][rail]]}
    if kind == "hung_rank" and chance.randrange(3) == 0:
        os.kill(job.pids[rank], signal.SIGSTOP)
        return "stopped", {"rank": rank}, 0.2
    if kind == "hung_rank":
        job.tell("hang", rank)
        return "outside NCCL", {"rank": rank}, 2
    if kind == "dead_process":
        os.kill(job.pids[rank], signal.SIGKILL)
        return "killed", {"rank": rank}, 1.5
    if kind == "dead_nic":
        how = "dead" if is_last or job.has_failover else "silent"
        nic_fault(how, rank, [rail])
        return how, by_nic, 1.5
    if kind == "unreachable_host":
        for one in (rank, rank ^ 1):
            nic_fault("silent", one, [0, 1])
        return chance.choice(["with its snapshot", "without its snapshot"]), {"rank": None}, 2.5
    if kind == "slow_nic":
        speed = chance.choice([1, 2, 4])
        nic_fault("slow", rank, [rail], speed)
        return f"{speed} MB/s", by_nic, 0.3
    delay = chance.randrange(60, 150)
    if kind == "late_rank":
        job.tell("late", rank, delay)
        return f"{delay} ms", {"rank": rank}, 1.5
    if kind == "slow_host":
        computes = chance.randrange(2) == 0
        for one in (rank, rank ^ 1):
            job.tell("late", one, delay) if computes else nic_fault("slow", one, [0, 1], 4)
        return f"{delay} ms" if computes else "4 MB/s", {"rank": None}, 1.5
    pair = sorted([rank, (rank + 2) % RANKS])
    members = chance.choice([pair, list(range(rank % 2, RANKS, 2))])
    for one in members:
        job.tell("withhold", one, *((1, 0) if members != pair else (1, 1) if one == rank else (0, 0)))
    return f"of {len(members)}", {"host": None, "rank": None, "suspects": members}, 2.5


def report(what, answer, wanted, at_fault):
    """`at_fault` has the ranks that may be blamed."""
    answer["suspects"] = sorted(one["rank"] for one in answer["suspects"])
    is_wrong = any(
        one["rank"] not in [None, *at_fault]
        or one["host"] not in [None, *(f"host{rank // 2}" for rank in at_fault)]
        or (one["verdict"] in ("dead_nic", "slow_nic") and one["nics"] != wanted.get("nics", one["nics"]))
        for one in [answer, *answer["further"]]
    )
    is_right = all(answer[field] == value for field, value in wanted.items())
    outcome = "WRONG" if is_wrong else "right" if is_right else "missed"
    print(outcome, what, "" if outcome == "right" else json.dumps(answer), flush=True)


def try_fault(job, kind, chance, is_last):
    rank = chance.randrange(RANKS)
    how, wanted, seconds = strike(job, kind, rank, chance, is_last)
    host = f"host{rank // 2}"
    time.sleep(seconds)
    if is_last and (kind != "dead_nic" or not job.has_failover) and chance.randrange(2) == 0:
        time.sleep(float(WINDOW))
        job.end()
        how, answer = how + ", from records", job.why(job.records)
    else:
        answer = job.ask(without_host=host if how == "without its snapshot" else None)
    at_fault = wanted.get("suspects", [rank] if wanted["rank"] is not None else [rank, rank ^ 1])
    report(f"{kind} ({how}) at rank {rank}", answer, {"verdict": kind, "host": host, **wanted}, at_fault)
    if not is_last:
        # A rail that has healed gets its share back over some seconds, which one short look would not see.
        job.heal(rank, *((WINDOW, 3) if kind.startswith("slow") else ("0.5", 1)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seed", type=int)
    parser.add_argument("kinds", nargs="*", help="the faults, in place of the seed's four and a last one that is fatal")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    # Successive seeds take the kinds in turn.
    kinds = [HEALABLE[(4 * options.seed + number) % len(HEALABLE)] for number in range(4)]
    kinds = options.kinds or [*kinds, "dead_nic" if options.seed % 3 == 0 else "dead_process"]
    with tempfile.TemporaryDirectory() as folder:
        job = Job(folder, has_failover=options.seed % 4 == 0)
        try:
            report("sound", job.ask(), {"verdict": "well", "ranks_read": RANKS}, [])
            for number, kind in enumerate(kinds, 1):
                try_fault(job, kind, chance, number == len(kinds))
        finally:
            job.end()


if __name__ == "__main__":
    main()
