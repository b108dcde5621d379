"""DistributedDataParallel with two real processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tfnan.report import text
from tfnan.report.report import Report


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder, worker = tmp_path_factory.mktemp("ranks"), Path(__file__).with_name("ddp_worker.py")
    loopback = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    with open(folder / "0.json", "w") as first, open(folder / "1.json", "w") as second:
        workers = [
            subprocess.Popen([sys.executable, worker, str(rank), folder], cwd=folder, env=loopback, stdout=file)
            for rank, file in enumerate((first, second))
        ]
        try:
            assert [each.wait(120) for each in workers] == [0, 0]
        finally:
            for each in workers:
                each.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


def found(outcome):
    return [(each["cause"], each["step"], each["rows"], each["replicas"]) for each in outcome["reports"]]


def test_a_healthy_run_is_the_same_to_the_bit(ranks):
    assert all(each["healthy"] == each["plain"] for each in ranks)


def test_recovery_equals_a_run_without_the_bad_batches(ranks):
    for each in ranks:
        assert found(each["recovered"]) == [("bad-input", 3, [10], [1]), ("bad-input", 9, [5], [0])]
        assert each["recovered"]["weights"] == each["clean"]["weights"]


def test_all_ranks_raise_at_the_same_step(ranks):
    for each in (rank["singular"] for rank in ranks):
        assert (each["raised"], each["last"], found(each)) == (True, 7, [("singular-gradient", 7, [12], [1])])
        assert "torch.sqrt" in each["reports"][0]["origin"]["source"]
        assert "row 12 of the batch, rank 1)" in text.headline(Report.from_dict(each["reports"][0]))


def test_a_bad_id_on_one_rank_leaves_none_waiting(ranks):
    for each in (rank["id"] for rank in ranks):
        assert (each["last"], found(each)) == (5, [("id-out-of-range", 5, [14], [1])])


def test_sharded_state_gets_detection_and_is_told_so(ranks):
    for each in (rank["sharded"] for rank in ranks):
        assert each["last"] == 4 and len(each["reports"]) == 1
    assert "the state is sharded" in ranks[0]["sharded"]["warnings"][0]


def test_a_fault_of_tfnan_on_one_rank_leaves_the_run_alone(ranks):
    for each in ranks:
        assert all(outcome["weights"] == each["plain"]["weights"] for outcome in each["bugs"])
    assert all("a bug in tfnan" in outcome["warnings"][0] for outcome in ranks[0]["bugs"])
