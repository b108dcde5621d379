"""The cost of a guarded step on JAX and PyTorch, beside a plain one and the framework's own NaN check.

    KERAS_BACKEND=jax python benchmarks/backend_cost.py [mlp] [transformer]
    KERAS_BACKEND=torch python benchmarks/backend_cost.py [mlp] [transformer] [loop-mlp] [loop-transformer]

The variants take turns every few steps, so that a noisy machine slows them alike, and a second plain run shows what
noise is left. The times are sums, so snapshots count.

Each Keras variant is a real `fit()` in a greenlet. A thread would get an OpenMP pool of its own, and with more pooled
threads than cores a small PyTorch step takes twice as long, which hides the guard's cost.
"""

import argparse
import contextlib
import functools
import gc
import importlib
import random
import time
import warnings

import workloads  # isort: skip
import keras
from greenlet import greenlet

import tfnan
from tfnan.monitor import patches
from tfnan.trainers.keras.hooks import Hooks

BACKEND = keras.backend.backend()
framework = importlib.import_module(BACKEND)
OWN_CHECK = "jax_debug_nans" if BACKEND == "jax" else "detect_anomaly"
VARIANTS = ("plain", "plain again", "guarded", "own cost", OWN_CHECK)


def own_check(name):
    if name != OWN_CHECK:
        return contextlib.nullcontext()
    return framework.debug_nans(True) if BACKEND == "jax" else framework.autograd.detect_anomaly()


def without_skipped_hooks():
    """Takes from the guard what it saves by skipping a hook that no callback has."""
    return patches.wrapped(Hooks, "skip_unless_heard", lambda *_: None)


def wait_for_device(model=None):
    if BACKEND == "jax":
        framework.block_until_ready(list(model._jax_state["metrics_variables"]))
    elif framework.cuda.is_available():
        framework.cuda.synchronize()


class Turns(keras.callbacks.Callback):
    """Pauses its `fit()` every `steps` steps, and gives the seconds that they took to the main greenlet."""

    def __init__(self, name, steps):
        super().__init__()
        self.name, self.steps, self.count, self.started = name, steps, 0, 0.0
        self.check = contextlib.ExitStack()

    def on_train_batch_begin(self, batch, logs=None):
        self.count += 1
        if self.count % self.steps == 0:
            wait_for_device(self._model)  # `self.model` would have Keras copy the state back
            seconds = time.perf_counter() - self.started
            self.check.close()
            greenlet.getcurrent().parent.switch(seconds)
            self.check.enter_context(own_check(self.name))
            self.started = time.perf_counter()


def of_keras(build, make_data, rows, steps, rounds, name):
    keras.utils.set_random_seed(0)
    model, turns = build(), Turns(name, steps)
    callbacks = [turns, tfnan.NanGuard()] if name in ("guarded", "own cost") else [turns]
    options = {"batch_size": rows, "verbose": 0, "callbacks": callbacks}
    data = make_data(rows * steps * (rounds + 5))
    fit = greenlet(model.fit)
    with without_skipped_hooks() if name == "own cost" else contextlib.nullcontext():
        fit.switch(*data, **options)
    return fit.switch


def of_loop(is_transformer, make_data, rows, steps, rounds, name):
    torch, nn = framework, framework.nn
    torch.manual_seed(0)
    if is_transformer:
        blocks = [nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(2)]
        model = nn.Sequential(nn.Embedding(workloads.VOCABULARY, 64), *blocks, nn.Linear(64, workloads.VOCABULARY))
    else:
        model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    optimizer = torch.optim.Adam(model.to(device).parameters())
    batches = list(zip(*(torch.as_tensor(each, device=device).split(rows) for each in make_data(rows * steps))))

    def step(x, y):
        optimizer.zero_grad()
        if is_transformer:
            loss = nn.functional.cross_entropy(model(x).flatten(0, 1), y.flatten().long())
        else:
            loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    take = tfnan.guard(step, [model, optimizer]) if name == "guarded" else step

    def turn():
        with own_check(name):
            started = time.perf_counter()
            for batch in batches:
                take(*batch)
            wait_for_device()
            return time.perf_counter() - started

    return turn


# How to start a variant, its data, the rows of a batch, steps in a turn, and turns.
WORKLOADS = {
    "mlp": (functools.partial(of_keras, workloads.mlp), workloads.table, 32, 25, 240),
    "transformer": (functools.partial(of_keras, workloads.transformer), workloads.text, 16, 10, 50),
    "loop-mlp": (functools.partial(of_loop, False), workloads.table, 32, 25, 240),
    "loop-transformer": (functools.partial(of_loop, True), workloads.text, 16, 10, 50),
}


def measure(workload):
    start, *sizes = WORKLOADS[workload]
    steps, rounds = sizes[-2:]
    variants = [name for name in VARIANTS if name != "own cost" or not workload.startswith("loop")]
    turns, seconds = {name: start(*sizes, name) for name in variants}, dict.fromkeys(variants, 0.0)
    for name in variants * 2:
        turns[name]()
    gc.collect()  # the imports have made a full collection due, which would fall on one variant by chance
    for _ in range(rounds):
        for name in random.sample(variants, len(variants)):
            seconds[name] += turns[name]()
    plain = (seconds["plain"] + seconds["plain again"]) / 2
    ratios = ", ".join(f"{name} {seconds[name] / plain:.3f}" for name in variants)
    print(f"{BACKEND} {workload} ({plain / (rounds * steps) * 1000:.2f} ms a step): {ratios}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS)[: 2 if BACKEND == "jax" else 4])
    warnings.simplefilter("ignore")
    warnings.filterwarnings("always", ".*(guard-fault|detection-only)")  # the figure would then be of less work
    for workload in parser.parse_args().workloads:
        measure(workload)


if __name__ == "__main__":
    main()
