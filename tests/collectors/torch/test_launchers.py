"""Each launcher gives one file a rank, named by rank."""

import json
import os
import socket
import subprocess
import sys

import pytest

from memviz.families import read
from support import MIB, virtual_torch

MEMVIZ = [sys.executable, "-m", "memviz"]
TORCHRUN = ["torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
TORCHRUN += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]

ONE_RUNS_OUT = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
kept = [torch.empty(100 << 20, dtype=torch.uint8, device="cuda") for _ in range(20)]
if dist.get_rank() == 0:
    open("ready", "w").close()
    time.sleep(200)  # as in a collective that the other never joins
while not os.path.exists("ready"):
    time.sleep(0.05)
torch.empty(100 << 30, dtype=torch.uint8, device="cuda")
"""
SPAWN = """
import os, torch, torch.distributed as dist

def work(index):
    kept = torch.empty((index + 1) << 20, dtype=torch.uint8, device="cuda")
    {joining}

if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
"""
JOIN = 'dist.init_process_group("nccl", f"file://{os.getcwd()}/store", rank=1 - index, world_size=2)'


def launch(folder, program, *command):
    virtual_torch.require_torch()
    (folder / "train.py").write_text(program)
    env = {**os.environ, "OMP_NUM_THREADS": "1"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=200)


def test_when_one_rank_runs_out_both_traces_are_whole_and_it_is_named(tmp_path):
    recorded = ["-m", "memviz", "run", "--virtual-gpu", "a100", "train.py"]
    done = launch(tmp_path, ONE_RUNS_OUT, sys.executable, "-m", *TORCHRUN, *recorded)
    assert done.returncode == 1 and "OutOfMemoryError" in done.stderr, done.stderr
    names = sorted(path.name for path in tmp_path.glob("*.memviz"))
    assert names == ["train.rank0.memviz", "train.rank1.memviz"]

    told = subprocess.run([*MEMVIZ, "summary", "--json", *names], cwd=tmp_path, capture_output=True)
    survey = json.loads(told.stdout)
    assert survey["first_oom"].endswith("train.rank1.memviz")
    endings = [(trace["rank"], trace["ending"]["kind"]) for trace in survey["traces"]]
    assert endings == [(0, "signal"), (1, "exception")]
    for rank, trace in enumerate(survey["traces"]):
        [device] = trace["devices"]
        assert (device["device"], device["final"]["requested"]) == (rank, 2000 * MIB)
        assert read(tmp_path / names[rank]).meta.finished


@pytest.mark.parametrize(
    ("joining", "template", "pattern", "sizes"),
    [("", "run.{rank}.memviz", "run.*.memviz", [1, 2]), (JOIN, "run.memviz", "run.rank*.memviz", [2, 1])],
    ids=["by index", "by process group"],
)
def test_spawned_workers_are_named_by_rank(tmp_path, joining, template, pattern, sizes):
    recorded = ["run", "--virtual-gpu", "a100", "-o", template, "train.py"]
    done = launch(tmp_path, SPAWN.format(joining=joining), *MEMVIZ, *recorded)
    assert done.returncode == 0 and f"memviz summary {pattern}\n" in done.stderr, done.stderr
    assert len(list(tmp_path.glob(pattern))) == 2
    for rank, size in enumerate(sizes):
        log = read(tmp_path / pattern.replace("*", str(rank)))
        assert (log.meta.rank, log.requested[-1]) == (rank, size * MIB)


def test_accelerate_gives_each_rank_a_file(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    launcher = ["accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    launcher += ["--main_process_ip", "127.0.0.1", "--main_process_port", port]
    recorded = ["-m", "memviz", "run", "--virtual-gpu", "a100", "train.py"]
    program = "import accelerate, torch; torch.ones(4, device=accelerate.Accelerator().device)"
    done = launch(tmp_path, program, sys.executable, "-m", *launcher, *recorded)
    assert done.returncode == 0, done.stderr
    for rank in range(2):
        log = read(tmp_path / f"train.rank{rank}.memviz")
        assert (log.meta.rank, log.pools[0].device) == (rank, rank)
