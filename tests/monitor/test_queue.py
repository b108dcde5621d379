"""Steps that the driver only queues end as those do that the monitor gets one by one."""

import numpy as np
import pytest

from tests.monitor import toy
from tfnan.monitor.error import DivergenceError

STEPS = 900


def weights_after(data, between=lambda run, step: None):
    run = toy.ToyRun(0.001)
    for step, batch in enumerate(data):
        run.step(batch)
        between(run, step)
    return run.weights


def test_a_healthy_run_needs_few_turns_and_is_unchanged():
    run, data = toy.QueuedRun(0.001), toy.batches(STEPS)
    assert toy.train(run, data) == []
    assert run.turns < STEPS / 5
    np.testing.assert_equal(run.weights, weights_after(data))


@pytest.mark.parametrize("options", [{"on_divergence": "recover"}, {"max_loss_growth": 1e9}], ids=str)
def test_nothing_is_queued_where_a_finite_step_may_be_undone(options):
    run = toy.QueuedRun(0.001)
    toy.train(run, toy.batches(STEPS), **options)
    assert run.turns > STEPS


@pytest.mark.parametrize("bad", [50, 51, 99, 100, 101, 777, STEPS - 1])
def test_a_bad_step_raises_at_once_with_the_state_from_before_it(bad):
    run, data, done = toy.QueuedRun(0.001), toy.batches(STEPS), []
    data[bad]["y"][5] = 0
    with pytest.raises(DivergenceError) as raised:
        toy.train(run, data, done.append)
    assert (raised.value.report.step, raised.value.report.rows, done[-1]) == (bad, (5,), bad - 1)
    np.testing.assert_equal(run.weights, weights_after(data[:bad]))


def test_an_edit_among_queued_steps_is_replayed():
    def halve(run, step):
        if step in (760, 761, 775):
            run.weights = run.weights / 2

    run, data = toy.QueuedRun(0.001), toy.batches(STEPS)
    data[777]["y"][5] = 0
    with pytest.raises(DivergenceError):
        toy.train(run, data, lambda step: halve(run, step))
    np.testing.assert_equal(run.weights, weights_after(data[:777], halve))


def test_the_users_own_error_in_a_queued_step_comes_through():
    data = toy.batches(STEPS)
    del data[777]["y"]
    with pytest.raises(KeyError, match="y") as raised:
        toy.train(toy.QueuedRun(0.001), data)
    assert raised.value.__context__ is None
