import numpy as np
import pytest

from tfnan.diagnosis.history import Point, Series
from tfnan.diagnosis.run import Position
from tfnan.monitor.record import Record


def held_after(steps, budget, state_size=1000, batch_size=10):
    """The most snapshots, batches and bytes that the record ever held."""
    record, most = Record(50, budget), (0, 0, 0)
    record.full_size, record.batch_size = state_size, batch_size
    for step in range(steps):
        if record.is_due(1):
            record.begin({0: np.zeros(1)})
        record.add(Position(step), "batch")
        record.release_batches()
        snapshots = sum(segment.state is not None for segment in record.segments)
        batches = sum(entry.batch is not None for segment in record.segments for entry in segment.entries)
        most = tuple(map(max, most, (snapshots, batches, snapshots * state_size + batches * batch_size)))
    return most


@pytest.mark.parametrize(
    "budget, held", [(1e9, (2, 100, 3000)), (3030, (2, 40, 2400)), (1655, (1, 30, 1300)), (900, (0, 2, 20))]
)
def test_over_budget_it_keeps_fewer_batches_then_fewer_snapshots(budget, held):
    assert held_after(500, budget) == held


@pytest.mark.parametrize(
    "chosen, step_seconds, steps_before, batch_size, interval",
    [
        (None, 0.001, 10_000, 10, 400),
        (None, 0.01, 10_000, 10, 100),
        (None, 0.1, 10_000, 10, 50),
        (None, 0.001, 300, 10, 100),
        (None, 0.001, 10_000, 400_000, 80),
        (20, 0.001, 10_000, 10, 20),
    ],
)
def test_snapshots_grow_rare_only_beside_quick_steps(chosen, step_seconds, steps_before, batch_size, interval):
    record = Record(chosen, 1e9)
    record.batch_size = batch_size
    record.pace_quick_steps(step_seconds, steps_before)
    assert record.interval == interval


def test_history_is_bounded_and_keeps_its_start_and_end():
    series = Series(100)
    for step in range(100_000):
        series.append(Point(step, 1.0, None, None))
    steps = [point.step for point in series.until(10**6)]
    assert len(steps) <= 201
    assert steps == sorted(steps)
    assert (steps[:8], steps[-100:]) == (list(range(8)), list(range(99_900, 100_000)))
    assert max(np.diff(steps)) < 5000
