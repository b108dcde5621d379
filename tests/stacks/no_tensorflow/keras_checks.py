"""What the fault suite does not show of Keras on the back end that KERAS_BACKEND names."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import tfnan
from tests import faults
from tfnan.trainers.keras.backend import backend_of

pytestmark = pytest.mark.usefixtures("no_guard_fault")
on_jax = pytest.mark.skipif(keras.backend.backend() != "jax", reason="it is particular to JAX")
ROWS, STEPS = 8, 12


def radius(h):
    return ops.sqrt(ops.sum(h * h, -1, keepdims=True))


def table(steps=STEPS):
    x = np.random.default_rng(0).normal(size=(steps * ROWS, 4)).astype("float32")
    return x, x.mean(1, keepdims=True)


def build(*inside, optimizer="adam", kind=keras.Model, **options):
    keras.utils.set_random_seed(0)
    h = inputs = keras.Input((4,))
    for layer in (layers.Dense(6, use_bias=False), layers.Dropout(0.2), *inside, layers.Dense(1)):
        h = layer(h)
    model = kind(inputs, h)
    model.compile(optimizer, "mse", **options)
    return model


def fit(model, x, y, *callbacks, **more):
    keras.utils.set_random_seed(1)
    return model.fit(x, y, batch_size=ROWS, shuffle=False, verbose=0, callbacks=list(callbacks), **more)


def found(guard):
    return [(each.cause, each.step, each.rows) for each in guard.reports]


def test_recovery_equals_a_run_without_the_bad_batches():
    bad = 0, 5, 11
    (x, y), good = table(), np.repeat([step not in bad for step in range(STEPS)], ROWS)
    clean, recovered, guard = build(), build(), tfnan.NanGuard("recover")
    fit(clean, x[good], y[good], epochs=2, validation_data=(x[:ROWS], y[:ROWS]))
    held = x[:ROWS].copy()
    x[[step * ROWS + 2 for step in bad]] = np.nan
    history = fit(recovered, x, y, guard, epochs=2, validation_data=(held, y[:ROWS])).history
    assert found(guard) == [("bad-input", epoch * STEPS + step, (2,)) for epoch in (0, 1) for step in bad]
    np.testing.assert_equal(recovered.get_weights(), clean.get_weights())
    assert np.isfinite(list(history.values())).all()


def test_a_stop_leaves_an_incident_that_replays():
    (x, y), guard, model = table(), tfnan.NanGuard("stop"), build(layers.Lambda(radius), steps_per_execution=5)
    x[7 * ROWS + 3] = 0
    fit(model, x, y, guard)
    assert found(guard) == [("singular-gradient", 7, (3,))] and guard.reports[0].records == (7 * ROWS + 3,)
    assert int(model.optimizer.iterations.numpy()) == 7 and all(np.isfinite(each).all() for each in model.get_weights())
    assert not tfnan.replay("tfnan-incidents", build(layers.Lambda(radius))).sound
    assert tfnan.replay("tfnan-incidents", build(layers.Lambda(lambda h: radius(h + 1e-3)))).sound


@pytest.mark.parametrize("edits", [False, True])
def test_a_late_fault_leaves_the_weights_of_the_step_before(edits):
    class Halving(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if batch == 283:
                self.model.weights[0].assign(self.model.weights[0] / 2)

    (x, y), plain, guarded, guard = table(400), build(), build(), tfnan.NanGuard("stop")
    fit(plain, x[: 290 * ROWS], y[: 290 * ROWS], *[Halving()] * edits)
    x[290 * ROWS + 3] = np.nan
    fit(guarded, x, y, guard, *[Halving()] * edits)
    assert found(guard) == [("bad-input", 290, (3,))]
    np.testing.assert_equal(guarded.get_weights(), plain.get_weights())


def test_the_end_of_each_batch_is_heard_by_a_callback_that_listens():
    heard = []
    fit(
        build(),
        *table(),
        tfnan.NanGuard(),
        keras.callbacks.LambdaCallback(on_batch_end=lambda at, logs: heard.append(at)),
    )
    assert sorted(heard) == list(range(STEPS))


@pytest.mark.parametrize("hook", ["on_train_batch_begin", "on_train_batch_end", "on_epoch_end"])
def test_a_callbacks_error_comes_through_and_keras_is_left_as_it_was(hook):
    def fail(at, logs):
        if at == 1:
            raise KeyError("mine")

    before = dict(vars(keras.Model))
    with pytest.raises(KeyError, match="mine"):
        fit(build(), *table(), tfnan.NanGuard(), keras.callbacks.LambdaCallback(**{hook: fail}), epochs=2)
    assert dict(vars(keras.Model)) == before


def test_a_runaway_on_a_schedule_goes_on_at_a_lower_rate():
    optimizer = keras.optimizers.SGD(keras.optimizers.schedules.ExponentialDecay(2.0, 1000, 0.9))
    model, guard = build(optimizer=optimizer), tfnan.NanGuard("recover")
    history = fit(model, *table(), guard, epochs=4).history
    assert guard.reports[0].cause == "runaway" and history["loss"][-1] < 10


class LowestOfTwo(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        step = ops.cast(step, "float32")
        return ops.min(ops.stack([step * 1e-4, 0.05 - step * 1e-4]))


@pytest.mark.parametrize(
    "schedule",
    [
        keras.optimizers.schedules.CosineDecay(0.0, 300, warmup_target=0.1, warmup_steps=37),
        keras.optimizers.schedules.PiecewiseConstantDecay([5, 90], [0.1, 0.3, 0.1]),
        LowestOfTwo(),
    ],
    ids=["a branch", "steps", "a reduction"],
)
def test_rates_that_are_computed_ahead_are_the_schedules_own(schedule):
    ahead = backend_of(build()).rate_ahead(keras.optimizers.SGD(schedule))
    steps = [0, 5, 6, 36, 37, 38, 90, 91, 250, 399]
    expected = [float(schedule(each)) for each in steps]
    np.testing.assert_allclose([ahead.at(each) for each in steps], expected, 1e-5, 1e-8)


@pytest.mark.parametrize("mode", ["evaluate", "predict"])
def test_a_model_that_is_only_read(mode):
    x, y = table()
    model = build(layers.Lambda(lambda h: ops.log(ops.abs(h)), name="log"))
    options = {"batch_size": ROWS, "verbose": 0}
    arguments = (x, y) if mode == "evaluate" else (x,)
    plain = getattr(model, mode)(*arguments, **options)
    np.testing.assert_equal(getattr(model, mode)(*arguments, callbacks=[tfnan.NanGuard()], **options), plain)
    x[21] = 0
    with pytest.raises(tfnan.DivergenceError) as raised:
        getattr(model, mode)(*arguments, callbacks=[tfnan.NanGuard()], **options)
    report = raised.value.report
    assert (report.cause, report.mode, report.records, report.origin.op) == ("domain-error", mode, (21,), "log")
    assert all(np.isfinite(each).all() for each in model.get_weights())


def test_a_checkpoint_is_never_of_damaged_weights():
    x, y = table()
    x[5 * ROWS] = 0
    saver = keras.callbacks.ModelCheckpoint("model.weights.h5", save_weights_only=True, save_freq=2)
    with pytest.raises(tfnan.DivergenceError, match="singular-gradient"):
        fit(build(layers.Lambda(radius)), x, y, saver, tfnan.NanGuard())
    model = build(layers.Lambda(radius))
    model.optimizer.build(model.trainable_variables)
    model.load_weights("model.weights.h5")
    assert all(np.isfinite(each).all() for each in model.get_weights())


class OwnStep(keras.Model):
    def train_step(self, *args):
        *state, (x, y) = args
        return super().train_step(*state, (x / ops.max(ops.abs(x), 1, keepdims=True), y))


def test_a_train_step_of_the_users_own():
    (x, y), guard = table(), tfnan.NanGuard("stop")
    x[4 * ROWS + 1] = 0
    fit(build(kind=OwnStep), x, y, guard)
    assert found(guard) == [("domain-error", 4, (1,))] and "ops.max" in guard.reports[0].origin.source


def test_the_operand_of_a_log_is_known_for_a_softmax():
    (x, y), guard = table(), tfnan.NanGuard("stop")
    x[3 * ROWS] = 1e4
    fit(build(layers.Dense(3, "softmax"), layers.Lambda(lambda p: ops.log(p))), x, y, guard)
    assert "which has the activation softmax" in " ".join(guard.reports[0].evidence)


def test_a_constant_over_zero_gets_a_line_to_paste():
    def weighed(h):
        return 1 / ops.sum(h * h, -1, keepdims=True)

    (x, y), guard = table(), tfnan.NanGuard("stop")
    x[3 * ROWS] = 0
    fit(build(layers.Lambda(weighed), layers.Activation("tanh")), x, y, guard)
    assert "fix: return 1 / ops.maximum(" in str(guard.reports[0])


def test_the_cast_of_a_layers_input_belongs_to_that_layer():
    model, arguments = faults.fresh(faults.input_too_large_for_float16)
    with pytest.raises(tfnan.DivergenceError, match=r'fix: keras.layers.Dense.units=4, dtype="float32"'):
        model.fit(verbose=0, callbacks=[tfnan.NanGuard()], **arguments)


@on_jax
def test_a_glitch_among_steps_that_log_nothing_is_not_pinned_to_one():
    model, arguments = faults.fresh(faults.glitch_in_a_fused_loop)
    with pytest.raises(tfnan.DivergenceError, match="any step from 4 on"):
        model.fit(verbose=0, callbacks=[tfnan.NanGuard()], **arguments)


@on_jax
@pytest.mark.parametrize("sharded", [False, True])
def test_two_devices(sharded):
    devices, (x, y), guard = keras.distribution.list_devices()[:2], table(), tfnan.NanGuard("stop")
    if len(devices) < 2:
        pytest.skip("it needs two devices")
    layouts = keras.distribution.LayoutMap(keras.distribution.DeviceMesh((1, 2), ["batch", "model"], devices))
    layouts["^wide/kernel$"] = (None, "model")
    parallel = (
        keras.distribution.ModelParallel(layout_map=layouts, batch_dim_name="batch")
        if sharded
        else keras.distribution.DataParallel(devices=devices)
    )
    with parallel.scope():
        plain, guarded, failing = [
            build(layers.Dense(2, use_bias=False, kernel_initializer="ones", name="wide"), layers.Lambda(radius))
            for _ in "abc"
        ]
        fit(plain, x, y)
        fit(guarded, x, y, tfnan.NanGuard())
        np.testing.assert_equal(guarded.get_weights(), plain.get_weights())
        x[6 * ROWS + 5] = 0
        fit(failing, x, y, guard)
    if sharded:
        assert len(guard.reports) == 1 and "sharded" in guard.warnings[0].message
    else:
        assert found(guard) == [("singular-gradient", 6, (5,))] and "ops.sqrt" in guard.reports[0].origin.source
        assert guard.reports[0].replicas == (1,)


def broken(*args, **kwargs):
    raise RuntimeError("a bug in tfnan")


@pytest.mark.parametrize(
    "name",
    [
        "common.step_reader.StepReader.begin",
        "common.step_outputs.scalars",
        "{}.store.Store.is_untouched",
        "{}.store.Store.begin_turn",
        "{}.store.Store.end_turn",
        "jax.jax_run.JaxRun.prepare" if keras.backend.backend() == "jax" else "torch.torch_run.TorchRun.kept",
    ],
)
def test_a_fault_of_tfnan_leaves_a_healthy_run_alone(name, monkeypatch, caplog):
    (x, y), plain, guarded = table(120), build(), build()
    fit(plain, x, y, validation_split=0.1)
    monkeypatch.setattr("tfnan.backends." + name.format(keras.backend.backend()), broken)
    with pytest.warns(tfnan.TfnanWarning, match="a bug in tfnan"):
        fit(guarded, x, y, tfnan.NanGuard(), validation_split=0.1)
    np.testing.assert_equal(guarded.get_weights(), plain.get_weights())
    caplog.clear()


@on_jax
def test_a_sparse_feature_is_read_and_stored():
    (model, arguments), guard = faults.fresh(faults.nan_in_a_sparse_feature), tfnan.NanGuard("stop")
    model.fit(**arguments, verbose=0, callbacks=[guard])
    assert guard.reports[0].records == (faults.at(15, 4),)
    assert not tfnan.replay("tfnan-incidents", faults.fresh(faults.nan_in_a_sparse_feature)[0]).sound
