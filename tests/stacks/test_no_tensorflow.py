"""Runs the checks of no_tensorflow/ in the environment that has JAX and PyTorch."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.real_trainers import ROOT, run

CHECKS = ROOT / "tests/stacks/no_tensorflow"
SCRIPT = """
import keras, numpy as np
x = np.ones((32, 2), "float32")
x[17] = np.nan
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(x, np.ones(32), batch_size=8, shuffle=False, verbose=0)
model.train_on_batch(x[:8], np.ones(8))
print(np.isfinite(model.predict(x, verbose=0)[0, 0]))
"""


def check(bin_folder, backend, *files):
    command = [bin_folder / "python", "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    command += ["--confcutdir", CHECKS, *(CHECKS / each for each in files)]
    environment = {**os.environ, "KERAS_BACKEND": backend, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]


@pytest.mark.parametrize("checks", ["fault_checks.py", "public_report_checks.py", "keras_checks.py"])
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_keras(stack, backend, checks):
    check(stack("no-tensorflow"), backend, checks)


def test_pytorch_loops(stack):
    check(stack("no-tensorflow"), "torch", "torch_loop_checks.py", "ddp_checks.py")


@pytest.mark.parametrize("page", ["jax", "pytorch"])
def test_the_example_of_the_manual(stack, page):
    example = re.search(r"```py\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)[1]
    done = run(stack("no-tensorflow"), "python", "-c", example)
    assert done.returncode == 0 and "singular-gradient 7 (3,)" in done.stdout, done.stderr[-4000:]


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_the_demo_and_an_unchanged_script(stack, backend, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", backend)
    done = run(stack("no-tensorflow"), "tfnan", "demo", "--json")
    assert done.returncode == 0, done.stderr[-4000:]
    report = json.loads(done.stdout)
    assert (report["cause"], report["records"]) == ("singular-gradient", [1171])

    Path("train.py").write_text(SCRIPT)
    done = run(stack("no-tensorflow"), "tfnan", "run", "--on-divergence", "recover", "train.py")
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr[-4000:]
    assert "(step 2, row 1 of the batch, record 17)" in done.stderr and "of predict()" in done.stderr


def test_a_pytorch_loop_is_told_that_tfnan_run_cannot_guard_it(stack):
    Path("train.py").write_text("import torch")
    assert "use tfnan.guard" in run(stack("no-tensorflow"), "tfnan", "run", "train.py").stderr


def test_the_documented_install_brings_no_tensorflow(stack, tmp_path):
    (command,) = {
        re.search("(?m)^pip install .*", (ROOT / f"docs/{page}.md").read_text())[0] for page in ("jax", "pytorch")
    }
    pip = [stack("no-tensorflow") / "python", "-m", *command.split(), "--dry-run"]
    done = subprocess.run(pip, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert re.search(r"(?m)^Would install tfnan-\S+$", done.stdout), done.stdout + done.stderr
    assert run(stack("no-tensorflow"), "python", "-c", "import tensorflow").returncode
