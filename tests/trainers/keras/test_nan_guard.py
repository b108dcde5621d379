import gc
import os
import pickle
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import callbacks, layers, ops
from tensorflow.python.training.basic_session_run_hooks import NanLossDuringTrainingError

import tfnan
from tests import faults
from tests.faults import at, data, net, regression
from tfnan.backends.tensorflow import function_run
from tfnan.diagnosis import cause
from tfnan.diagnosis.remedies import guarded_op
from tfnan.monitor import divergence_detector, record
from tfnan.report.incident import find_incidents
from tfnan.trainers.keras import stepper


def silent_damage(step, steps=30, **options):
    """A run whose loss is finite at the step that puts NaN into its weights."""
    keras.utils.set_random_seed(1)
    x, y = regression(steps)
    x[at(step, 2)] = 0
    length = layers.Lambda(lambda h: ops.sqrt(ops.sum(h * h, -1, keepdims=True)))
    return net(layers.Dense(4, use_bias=False), length, **options), x, y


def nan_input(step, steps=30, **options):
    keras.utils.set_random_seed(1)
    x, y = regression(steps)
    x[at(step, 2), 0] = np.nan
    return net(**options), x, y


def fit(model, x, y, *others, **more):
    return model.fit(**data(x, y), verbose=0, callbacks=list(others), **more)


def diagnosed(model, x, y, *others, **more):
    with pytest.raises(tfnan.DivergenceError) as raised:
        fit(model, x, y, *others, **more)
    return raised.value.report


def state_of(model):
    return [variable.numpy() for variable in (*model.variables, *model.optimizer.variables)]


def is_finite(model):
    return all(np.isfinite(value).all() for value in state_of(model))


@pytest.mark.parametrize("options", [{}, {"jit_compile": True, "steps_per_execution": 7}, {"run_eagerly": True}])
def test_model_is_back_at_the_step_before_the_harm(options, no_guard_fault):
    model, x, y = silent_damage(17, **options)
    report = diagnosed(model, x, y, tfnan.NanGuard(snapshot_every=10))
    twin, _, _ = silent_damage(17, **options)
    fit(twin, x[: at(17, 0)], y[: at(17, 0)])
    np.testing.assert_equal(state_of(model), state_of(twin))
    assert (report.step, report.global_step, report.epoch, report.batch) == (17, 17, 0, 17)


def test_error_pickles_and_is_caught_as_the_old_one():
    with pytest.raises(NanLossDuringTrainingError) as raised:
        fit(*nan_input(3), tfnan.NanGuard())
    copy = pickle.loads(pickle.dumps(raised.value))
    assert str(copy) == str(raised.value) == str(raised.value.report)
    assert str(copy).startswith('error[bad-input]: the batch holds NaN in "x" (step 3, row 2 of the batch)')


def test_second_fit_counts_from_zero_and_the_optimizer_counts_on(no_guard_fault):
    model, x, y = nan_input(4)
    guard = tfnan.NanGuard()
    fit(model, x[: at(4, 0)], y[: at(4, 0)], guard, epochs=2)
    report = diagnosed(model, x, y, guard, initial_epoch=2, epochs=3)
    assert (report.step, report.epoch, report.global_step, guard.reports) == (4, 2, 12, [report])


@pytest.mark.parametrize("ending", ["finished", "diverged", "stopped", "other callback raised"])
def test_model_keeps_nothing_of_the_guard(ending):
    model, x, y = nan_input(9, steps=12)
    model.make_train_function()
    function, names = model.train_function, set(vars(model))
    others = [callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: 1 / (ending[0] != "o" or batch < 2))]
    rows = at(9 if ending == "finished" else 12, 0)
    try:
        fit(model, x[:rows], y[:rows], tfnan.NanGuard("stop" if ending == "stopped" else "raise"), *others)
    except (tfnan.DivergenceError, ZeroDivisionError):
        assert ending in ("diverged", "other callback raised")
    assert model.train_function is function
    assert not {"save", "save_weights", "export"} & (set(vars(model)) - names)
    np.testing.assert_equal(state_of(pickle.loads(pickle.dumps(model))), state_of(model))
    assert np.isnan(fit(model, x, y).history["loss"][0])


@pytest.mark.parametrize("guard_first", [True, False])
@pytest.mark.parametrize("save_freq", [1, "epoch"])
@pytest.mark.parametrize("on_divergence", ["raise", "stop"])
def test_no_poisoned_state_is_saved(guard_first, save_freq, on_divergence, no_guard_fault):
    model, x, y = silent_damage(9, steps=10)
    clean = tf.data.Dataset.from_tensor_slices((x[: at(5, 0)], y[: at(5, 0)]))
    both = clean.concatenate(tf.data.Dataset.from_tensor_slices((x[at(5, 0) :], y[at(5, 0) :]))).batch(faults.ROWS)
    savers = [
        callbacks.ModelCheckpoint("latest.weights.h5", save_weights_only=True, save_freq=save_freq),
        callbacks.BackupAndRestore("backup", save_freq=save_freq),
    ]
    guard = tfnan.NanGuard(on_divergence)
    try:
        model.fit(both, epochs=2, steps_per_epoch=5, verbose=0, callbacks=[guard, *savers][:: 1 if guard_first else -1])
    except tfnan.DivergenceError:
        assert on_divergence == "raise"
    assert [report.step for report in guard.reports] == [9]
    for path in ("latest.weights.h5", "backup/latest.weights.h5"):
        model.load_weights(path)
        assert is_finite(model)


@pytest.mark.parametrize("way", ["save_model", "Checkpoint"])
def test_no_poisoned_state_is_saved_by_a_callback_of_the_users_own(way, no_guard_fault):
    model, x, y = silent_damage(3)
    checkpoint = tf.train.Checkpoint(model=model)
    save = {
        "save_model": lambda: keras.saving.save_weights(model, "w.weights.h5"),
        "Checkpoint": lambda: checkpoint.write("w"),
    }
    diagnosed(
        model, x, y, callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: save[way]()), tfnan.NanGuard()
    )
    assert tfnan.inspect_checkpoint("w" if way == "Checkpoint" else "w.weights.h5").ok


def test_stop_on_the_first_step_of_an_epoch_logs_no_loss_of_zero(no_guard_fault):
    model, x, y = nan_input(5, steps=10)
    history = model.fit(
        **faults.dataset(x, y), epochs=2, steps_per_epoch=5, verbose=0, callbacks=[tfnan.NanGuard("stop")]
    )
    first, second = history.history["loss"]
    assert first == second > 0


def test_stop_logs_the_report_and_leaves_a_sound_history(caplog, no_guard_fault):
    model, x, y = nan_input(12, metrics=["mae"])
    history = fit(model, x, y, tfnan.NanGuard("stop"), epochs=3).history
    twin, _, _ = nan_input(12, metrics=["mae"])
    assert history == fit(twin, x[: at(12, 0)], y[: at(12, 0)]).history
    assert "error[bad-input]" in caplog.text


def test_replay_calls_no_callback_and_draws_no_data(no_guard_fault):
    model, x, y = nan_input(6)
    calls, drawn = [], []

    def batches():
        for step in range(8):
            drawn.append(step)
            yield x[at(step, 0) : at(step + 1, 0)], y[at(step, 0) : at(step + 1, 0)]

    counter = callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: calls.append(batch))
    with pytest.raises(tfnan.DivergenceError):
        model.fit(batches(), verbose=0, shuffle=False, callbacks=[tfnan.NanGuard(), counter])
    assert calls == list(range(7))
    assert drawn == sorted(set(drawn))


def test_replay_has_what_callbacks_changed(no_guard_fault):
    """The weight that the loss divides by is no part of the model."""
    divisor = tf.Variable(1.0, trainable=False)
    model = net(loss=lambda target, predicted: ops.square(target - predicted) / divisor)
    zero_it = callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: divisor.assign(float(batch < 13)))
    report = diagnosed(model, *regression(), zero_it, tfnan.NanGuard())
    assert (report.cause, report.step) == ("domain-error", 14)


def test_users_own_error_comes_through_unchanged(no_guard_fault):
    def picky(h):
        tf.debugging.assert_less(tf.reduce_max(h), 50.0, "too large for my taste")
        return h

    x, y = regression()
    x[at(8, 1)] = 99
    model = net(layers.Lambda(picky))
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large for my taste"):
        fit(model, x, y, tfnan.NanGuard())
    assert find_incidents("tfnan-incidents") == []


def test_error_in_building_the_step_is_the_users_own():
    model = net(loss=lambda target, predicted: {}["no such key"])
    with warnings.catch_warnings(record=True) as caught, pytest.raises(KeyError, match="no such key"):
        fit(model, *regression(), tfnan.NanGuard())
    assert not [each for each in caught if each.category is tfnan.TfnanWarning]


def test_check_numerics_of_the_user_stays_on():
    model, x, y = silent_damage(2)
    fit(model, x[: at(1, 0)], y[: at(1, 0)])
    tf.debugging.enable_check_numerics()
    try:
        assert diagnosed(model, x, y, tfnan.NanGuard()).first_hit.op == "Sqrt"
        with pytest.raises(tf.errors.InvalidArgumentError, match="Infinity or NaN"):
            tf.math.log(0.0)
    finally:
        tf.debugging.disable_check_numerics()
    assert tf.math.log(0.0) == -np.inf


def test_an_assertion_that_xla_drops_does_not_hide_a_bad_input(no_guard_fault):
    def checked(h):
        tf.debugging.assert_less(h, 1e9)
        return h

    x, y = regression()
    x[[at(5, 1), at(5, 3)]] = np.nan
    report = diagnosed(net(layers.Lambda(checked), jit_compile=True), x, y, tfnan.NanGuard())
    assert (report.cause, report.step, report.rows) == ("bad-input", 5, (1, 3))


def test_old_garbage_is_not_collected_during_a_diagnosis(monkeypatch):
    name_cause, thresholds, collections = cause.name_cause, gc.get_threshold(), []

    def allocating(*args):
        before = gc.get_stats()[2]["collections"]
        kept = [[] for _ in range(len(gc.get_objects()) + 500_000)]
        collections.append(gc.get_stats()[2]["collections"] - before)
        del kept
        return name_cause(*args)

    monkeypatch.setattr(cause, "name_cause", allocating)
    assert diagnosed(*silent_damage(2), tfnan.NanGuard()).cause == "singular-gradient"
    assert collections == [0] and gc.get_threshold() == thresholds


def test_code_that_only_runs_as_a_graph_gets_the_first_hit(no_guard_fault):
    def graph_only(h):
        return tf.math.log(tf.abs(h), name=h.op.name.split("/")[-1])

    x, y = regression()
    x[at(5, 1)] = 0
    model = faults.Subclassed(graph_only)
    model.first.build((None, faults.WIDTH)), model.last.build((None, faults.WIDTH))
    model.built = True
    model.compile("adam", "mse")
    report = diagnosed(model, x, y, tfnan.NanGuard())
    assert (report.step, report.origin.op, report.origin.confirmed) == (5, "Log", False)
    assert report.origin.line == graph_only.__code__.co_firstlineno + 1


def test_remedy_behind_a_compiled_call_is_tried_as_text(no_guard_fault):
    model, arguments = faults.fresh(faults.log_of_zero_after_a_vectorized_map)
    report = diagnosed(model, arguments["x"], arguments["y"], tfnan.NanGuard())
    assert [each.verified for each in report.remedies if each.kind == "guard-op"] == [True]


def test_op_in_a_stock_loss_is_placed_there(no_guard_fault):
    x, y = regression()
    y[at(3, 1)] = 1e25
    report = diagnosed(net(), x, y, tfnan.NanGuard())
    assert 'the op is in Keras\'s own "mean_squared_error"' in report.evidence


def test_division_in_the_optimizer_points_at_its_epsilon(no_guard_fault):
    x, y = regression()
    x[:, 0] = 0
    report = diagnosed(net(optimizer=keras.optimizers.Adam(epsilon=0.0)), x, y, tfnan.NanGuard())
    assert report.message == "division of 0 by 0, in the optimizer" and "epsilon=0" in report.help


def test_exploding_gradient_is_told_from_a_missing_derivative(no_guard_fault):
    cell = layers.SimpleRNN(2, "linear", use_bias=False, recurrent_initializer=keras.initializers.Identity(1e9))
    x, y = regression(2)
    report = diagnosed(net(layers.Reshape((-1, 1)), cell), 0 * x, y, tfnan.NanGuard())
    assert (report.cause, report.message) == ("singular-gradient", "the gradient of matmul overflows")


def test_check_numerics_that_a_callback_turns_on_still_checks_its_graphs(no_guard_fault):
    def look(epoch, logs):
        tf.debugging.enable_check_numerics()
        try:
            tf.function(lambda: tf.math.log(tf.constant(0.0)))()
        finally:
            tf.debugging.disable_check_numerics()

    callbacks = [tfnan.NanGuard(), keras.callbacks.LambdaCallback(on_epoch_end=look)]
    with pytest.raises(tf.errors.InvalidArgumentError, match="Detected Infinity or NaN"):
        net().fit(*regression(2), verbose=0, callbacks=callbacks)


def broken(*args, **kwargs):
    raise RuntimeError("a bug in tfnan")


@pytest.mark.parametrize(
    "owner, name",
    [
        (divergence_detector.DivergenceDetector, "at_step"),
        (stepper.Stepper, "prepare"),
        (stepper.Stepper, "__init__"),
        (record.Record, "add"),
        (function_run.FunctionRun, "own_turn"),
        (function_run, "Taken"),
    ],
)
def test_fault_of_tfnan_leaves_a_healthy_run_alone(owner, name, monkeypatch):
    model, x, y = nan_input(29)
    twin = nan_input(29)[0]
    monkeypatch.setattr(owner, name, broken)
    with pytest.warns(tfnan.TfnanWarning, match="a bug in tfnan"):
        fit(model, x[:80], y[:80], tfnan.NanGuard())
    fit(twin, x[:80], y[:80])
    np.testing.assert_equal(state_of(model), state_of(twin))


def test_fault_in_the_diagnosis_gives_the_plain_error(monkeypatch):
    model, x, y = nan_input(7)
    monkeypatch.setattr(cause, "name_cause", broken)
    with pytest.warns(tfnan.TfnanWarning, match="a bug in tfnan"):
        report = diagnosed(model, x, y, tfnan.NanGuard())
    assert (report.message, report.step, is_finite(model)) == ("the loss was not finite", 7, True)


def interrupt(*args, **kwargs):
    raise KeyboardInterrupt


def test_ctrl_c_during_the_trace_leaves_a_sound_model(monkeypatch):
    model, x, y = silent_damage(7)
    monkeypatch.setattr("tfnan.diagnosis.trace.taint.propagate", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(model, x, y, tfnan.NanGuard())
    assert is_finite(model)
    assert not tf.config.functions_run_eagerly()
    assert float(tf.sqrt(4.0)) == 2
    assert not os.path.exists("tfnan-incidents")


def test_ctrl_c_during_the_remedies_still_gives_the_report(monkeypatch):
    model, x, y = silent_damage(7)
    monkeypatch.setattr(guarded_op, "_clamp", interrupt)
    report = diagnosed(model, x, y, tfnan.NanGuard())
    untried = {remedy.kind for remedy in report.remedies if not remedy.tried}
    assert (report.rows, untried, is_finite(model)) == ((2,), {"guard-op", "lower-lr", "clip"}, True)


def test_memory_running_out_in_the_trace_still_gives_a_report(monkeypatch):
    def exhausted(*args, **kwargs):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")

    model, x, y = silent_damage(7)
    monkeypatch.setattr("tfnan.diagnosis.trace.taint.propagate", exhausted)
    report = diagnosed(model, x, y, tfnan.NanGuard())
    assert (report.step, report.origin.op, report.origin.confirmed, is_finite(model)) == (7, "Sqrt", False, True)
    assert "ResourceExhaustedError" in str(report)


def test_no_time_for_remedies_leaves_them_untried():
    report = diagnosed(*silent_damage(7), tfnan.NanGuard(time_budget=0))
    assert report.cause == "singular-gradient"
    assert {remedy.tried for remedy in report.remedies} == {False}


def test_disk_that_takes_no_incident_costs_only_the_files():
    open("a-file", "w").close()
    report = diagnosed(*nan_input(3), tfnan.NanGuard(incident_dir="a-file/incidents"))
    assert (report.cause, report.incident) == ("bad-input", None)
    assert "no incident was saved" in str(report)


def test_incident_holds_the_batch_and_the_state():
    model, x, y = nan_input(3)
    incident = tfnan.load_incident(diagnosed(model, x, y, tfnan.NanGuard()).incident)
    np.testing.assert_equal(incident.batch, {"x": x[at(3, 0) : at(4, 0)], "y": y[at(3, 0) : at(4, 0)]})
    np.testing.assert_equal(incident.state[f"{model.name}/{model.layers[0].name}/kernel"], model.weights[0].numpy())


def test_no_incident_dir_writes_nothing():
    diagnosed(*nan_input(3), tfnan.NanGuard(incident_dir=None))
    assert os.listdir() == []


@pytest.mark.parametrize(
    "budget, cause_found", [(4500, "singular-gradient"), (1900, "singular-gradient"), (100, "not-reproduced")]
)
def test_small_memory_budget(budget, cause_found, no_guard_fault):
    guard = tfnan.NanGuard(memory_budget=budget)
    report = diagnosed(*silent_damage(17), guard)
    assert report.cause == cause_found
    assert [each.code for each in guard.warnings] == ["detection-only"] * (budget == 100)


def test_looking_late_as_on_an_accelerator_finds_the_same_step(as_an_accelerator, no_guard_fault):
    model, x, y = silent_damage(57, steps=70)
    report = diagnosed(model, x, y, tfnan.NanGuard())
    assert (report.cause, report.step, report.rows, int(model.optimizer.iterations)) == (
        "singular-gradient",
        57,
        (2,),
        57,
    )


def test_train_function_of_the_users_own_is_still_watched(no_guard_fault):
    class Own(keras.Sequential):
        def make_train_function(self, force=False):
            self.train_function = tf.function(lambda iterator: self.train_step(next(iterator)))

    model, guard = Own([layers.Dense(1)]), tfnan.NanGuard()
    model.compile("sgd", "mse")
    report = diagnosed(model, *nan_input(6)[1:], guard)
    assert (report.cause, report.step, guard.warnings[0].code) == ("not-reproduced", 6, "detection-only")


def test_compiling_again_in_a_callback(no_guard_fault):
    model, x, y = nan_input(8)

    def recompile(batch, logs):
        if batch == 3:
            model.compile("sgd", "mse")
            model.make_train_function()

    report = diagnosed(model, x, y, tfnan.NanGuard(), callbacks.LambdaCallback(on_train_batch_end=recompile))
    assert (report.cause, report.step, report.global_step) == ("bad-input", 8, 4)


@pytest.mark.parametrize(
    "name, code", [("nan_in_a_metric_alone", "non-finite-metric"), ("spike_that_recovers", "loss-spike")]
)
def test_warning_comes_once_and_reaches_on_report(name, code):
    sent = []
    model, arguments = faults.fresh(getattr(faults, name))
    with pytest.warns(tfnan.TfnanWarning, match=code):
        model.fit(verbose=0, callbacks=[tfnan.NanGuard(on_report=sent.append)], **arguments)
    assert [each.to_dict()["code"] for each in sent] == [code]


def test_harmless_empty_replica_is_a_warning(no_guard_fault):
    x, y = regression(4)
    with faults.two_replicas():
        model, guard = net(), tfnan.NanGuard()
    model.fit(**faults.dataset(x[: at(3, 1)], y[: at(3, 1)]), verbose=0, callbacks=[guard])
    assert [each.code for each in guard.warnings] == ["empty-batch"]


def test_report_and_scalars_appear_in_tensorboard(no_guard_fault):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    diagnosed(*nan_input(12), callbacks.TensorBoard("board"), tfnan.NanGuard(snapshot_every=5))
    events = EventAccumulator("board/tfnan").Reload()
    assert [each.step for each in events.Scalars("tfnan/largest_weight")] == [0, 5, 10]
    assert b"error[bad-input]" in events.Tensors("tfnan/report")[0].tensor_proto.string_val[0]


@pytest.mark.parametrize(
    "option", [{"on_divergence": "ignore"}, {"patience": -1}, {"snapshot_every": 0.5}, {"memory_budget": "1G"}]
)
def test_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        tfnan.NanGuard(**option)


def test_another_back_end_is_refused_at_the_start(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "numpy")
    with pytest.raises(RuntimeError, match="KERAS_BACKEND=tensorflow"):
        fit(*nan_input(3), tfnan.NanGuard())
