"""The draws of random ops are part of a run's state."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfnan
from tests import faults
from tfnan.checks.state import Role
from tfnan.diagnosis.trace.trace import Trace
from tfnan.trainers.keras.stepper import Stepper
from tfnan.trainers.loop.on_tensorflow import run_of

pytestmark = pytest.mark.usefixtures("no_guard_fault")

COMPILERS = {"graph": tf.function, "xla": tf.function(jit_compile=True), "plain": lambda step: step}


def drawing_step(compiled, seed):
    """It draws in a nested function that it calls twice, in two branches, in a loop, and after the loop."""
    tf.random.set_seed(seed)
    weight, nested = tf.Variable(tf.zeros(3)), tf.function(lambda: tf.random.normal([3]))

    def step(x):
        first = nested()
        with tf.control_dependencies([first]):  # or TensorFlow itself lets the two calls race for one sequence
            total = first + 2 * nested() + tf.cast(tf.random.uniform([3], 0, 9, tf.int32), "float32")
        if x[0] > 0:
            total += tf.random.uniform([3])
        else:
            total -= 3 * tf.random.uniform([3], seed=None if seed is None else 5)
        for _ in tf.range(3):
            total = total / 2 + tf.random.truncated_normal([3])
        total += tf.random.truncated_normal(tf.shape(x))[:1] + tf.random.stateless_normal([3], [1, 2])
        return tf.reduce_sum(weight.assign_add(total))

    return compiled(step), weight


@pytest.mark.parametrize("kind", ["graph", "plain"])
def test_a_seeded_run_draws_what_it_would_unguarded(kind):
    def losses(guarded):
        step, weight = drawing_step(COMPILERS[kind], 3)
        found = []
        for part in range(3):
            call = tfnan.guard(step, [weight]) if guarded else step
            found += [float(call(tf.fill([size], sign))) for size, sign in ((2, 1.0), (2, -1.0), (1, 1.0), (3, 1.0))]
            if part == 1:
                tf.random.set_seed(4)
        return found

    assert losses(guarded=True) == losses(guarded=False)


def test_a_seeded_function_that_has_run_unguarded_goes_on_with_its_sequence():
    def losses(guard):
        step, weight = drawing_step(tf.function, 3)
        return [float(step(tf.ones(2))), float(guard(step, [weight])(tf.ones(2)))]

    assert losses(tfnan.guard) == losses(lambda step, state: step)


@pytest.mark.parametrize(("kind", "seed"), [("graph", 3), ("xla", None), ("plain", 3), ("plain", None)])
def test_each_way_to_take_a_step_again_has_its_draws(kind, seed):
    step, weight = drawing_step(COMPILERS[kind], seed)
    run, batch = run_of(step, [weight]), ((-tf.ones(2),), {})
    run.take(batch, run.prepare(batch))
    before = run.read()
    loss = float(run.take(batch, [2])[0])
    after = run.read()

    def again(state=before, **options):
        run.write(state)
        return run.step(batch, **options).loss

    assert again() == loss
    assert all(np.array_equal(value, after[index]) for index, value in run.read().items())
    assert again(once=True) == pytest.approx(loss, abs=1e-5)
    with run.recompiled():
        assert again() == loss
    run.write(before)
    run.tracer.run(batch, Trace(run.tracer.ops))
    assert float(tf.reduce_sum(weight)) == pytest.approx(loss, abs=1e-5)
    later = {index: value for index, value in after.items() if run.variables[index].role is Role.RANDOM}
    assert again({**before, **later}) != loss


def with_dropout(mirrored=False, **options):
    tf_keras.backend.clear_session()
    tf_keras.utils.set_random_seed(1)
    layers = tf_keras.layers
    with (tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]) if mirrored else tf.distribute.get_strategy()).scope():
        model = tf_keras.Sequential([layers.Dense(6), layers.Dropout(0.3), layers.GaussianNoise(0.1), layers.Dense(1)])
        model.compile("sgd", "mse", **options)
    return model


def fitted(model, x, y, *guards):
    model.fit(x, y, batch_size=faults.ROWS, shuffle=False, verbose=0, callbacks=list(guards))
    return np.concatenate([each.ravel() for each in model.get_weights()])


@pytest.mark.parametrize(
    "options", [{}, {"steps_per_execution": 3}, {"run_eagerly": True}, {"mirrored": True}], ids=str
)
def test_recovery_with_dropout_equals_a_run_without_the_bad_batch(options):
    (x, y), guard = faults.regression(7), tfnan.NanGuard("recover", time_budget=0.01)
    x[faults.at(4, 2)] = np.nan
    kept = np.arange(len(x)) // faults.ROWS != 4
    recovered = fitted(with_dropout(**options), x, y, guard)
    assert [each.step for each in guard.reports] == [4]
    assert np.array_equal(recovered, fitted(with_dropout(**options), x[kept], y[kept]))


def length(h):
    return tf.sqrt(tf.reduce_sum(h * h, -1, keepdims=True))


@pytest.mark.parametrize(("api", "xla"), [(tf_keras, False), (tf_keras, True), (keras, True)])
def test_a_fault_that_hangs_on_one_mask_is_traced(api, xla):
    api.utils.set_random_seed(1)
    layers = api.layers
    model = api.Sequential(
        [layers.Dense(6), layers.Dropout(0.5), layers.Dense(3, use_bias=False), layers.Lambda(length)]
    )
    model.compile("sgd", "mse", jit_compile=xla)
    guard = tfnan.NanGuard("stop", time_budget=0.01)
    fitted(model, *faults.regression(60), guard)
    (report,) = guard.reports
    assert (report.cause, report.origin.line) == ("singular-gradient", length.__code__.co_firstlineno + 1)


def test_a_recompiled_step_runs_the_code_as_it_is_now_and_leaves_the_real_one_alone():
    scale = [1.0]
    nested = tf.function(lambda h: h * scale[0])
    model = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda h: nested(h)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mae", jit_compile=True)
    model.make_train_function()
    run, batch = Stepper(model, "train", model.train_function).run, (tf.ones((2, 2)), tf.zeros((2, 1)))
    run.prepare(batch)
    loss, scale[0] = run.step(batch).loss, 2.0
    with run.recompiled():
        assert run.step(batch).loss == pytest.approx(2 * loss, rel=1e-4)
    assert run.step(batch).loss == pytest.approx(loss, rel=1e-4)
