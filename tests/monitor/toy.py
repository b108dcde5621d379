"""The least that a back end must supply: a linear regression in numpy, with no tracer."""

import contextlib

import numpy as np

from tfnan.checks.state import Role
from tfnan.diagnosis.run import UNTUNED, Position, Run, StepResult, Variable
from tfnan.monitor.driver import Driver
from tfnan.monitor.local_monitor import LocalMonitor
from tfnan.monitor.monitor import Setup
from tfnan.monitor.options import Options
from tfnan.monitor.reporter import Reporter


class ToyRun(Run):
    variables = (Variable("weights", Role.WEIGHT),)

    def __init__(self, rate=0.1):
        self.weights, self.rate = np.full(3, 0.5), rate

    def read(self, indices=None):
        return dict.fromkeys([0] if indices is None else indices, self.weights)

    def write(self, state):
        self.weights = state.get(0, self.weights)

    def step(self, batch, tuning=UNTUNED, once=False):
        rate = self.rate * tuning.rate_factor
        with np.errstate(all="ignore"):
            errors = batch["x"] @ self.weights - np.log(batch["y"])
            self.weights = self.weights - rate * errors @ batch["x"] / len(errors)
            loss = float(np.mean(errors**2))
        return StepResult({"loss": loss}, loss, rate=rate)

    def adopt(self, tuning):
        self.rate *= tuning.rate_factor

    def features(self, batch):
        return [batch]

    def with_features(self, batch, features):
        return features[0]


class QueuedRun(ToyRun):
    """It notices when other code has replaced its weights, so the driver may queue its steps."""

    can_queue = True

    def __init__(self, *args):
        super().__init__(*args)
        self.left, self.turns = self.weights, 0

    def write(self, state):
        super().write(state)
        self.left = self.weights

    def step(self, *args, **kwargs):
        result = super().step(*args, **kwargs)
        self.left, self.is_suspect = self.weights, not result.finite
        return result

    def is_untouched(self):
        return self.weights is self.left

    @contextlib.contextmanager
    def own_turn(self):
        edited, self.left, self.turns = () if self.is_untouched() else (0,), self.weights, self.turns + 1
        yield edited


def batches(count=30):
    xs = np.random.RandomState(0).normal(size=(count, 8, 3))
    return [{"x": x, "y": np.exp(x.sum(1))} for x in xs]


def driver_for(run, **options):
    chosen = Options(**{"incident_dir": None, **options})
    return Driver(LocalMonitor(run, Setup(chosen, Reporter(chosen, [], []))))


def train(run, data, between=lambda step: None, **options):
    """The reports of a guarded run."""
    driver = driver_for(run, **options)

    def take(batch):
        result = run.step(batch)
        return result.loss, lambda: [result]

    for step, batch in enumerate(data):
        driver.step([(Position(step), batch)], lambda batch=batch: take(batch), lambda batch=batch: run.step(batch))
        between(step)
    driver.finish()
    return driver.reporter.reports
