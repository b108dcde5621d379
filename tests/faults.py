"""Small training runs with a known fault, and healthy ones that look as if they had one."""

import dataclasses
from typing import Callable, Optional

import keras
import numpy as np
from keras import layers, ops

from tests.portable import (
    BACKEND,
    Drawing,
    OwnStep,
    by_backend,
    marked_line,
    pipeline,
    scaled_on_the_host,
    tf,
    two_replicas,
)

ROWS, STEPS, WIDTH = 8, 70, 6
FAULTS, HEALTHY = [], []


@dataclasses.dataclass
class Fault:
    build: Callable
    cause: str
    step: Optional[int] = None
    rows: Optional[tuple] = None
    phase: Optional[str] = None
    layer: Optional[str] = None
    remedy: Optional[str] = None
    mode: str = "train"

    @property
    def line(self):
        return marked_line(self.build)


def fault(*truth, **more):
    def register(build):
        FAULTS.append(Fault(build, *truth, **more))
        return build

    return register


def healthy(build):
    HEALTHY.append(build)
    return build


def fresh(build):
    keras.backend.clear_session()
    keras.config.set_dtype_policy("float32")
    keras.utils.set_random_seed(1)
    return build()


def at(step, row):
    return step * ROWS + row


def regression(steps=STEPS):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(steps * ROWS, WIDTH)).astype("float32")
    return x, np.tanh(x.sum(1, keepdims=True))


def ids(size, length=5, steps=STEPS):
    return np.random.default_rng(2).integers(1, size, (steps * ROWS, length)).astype("int32")


def net(*inside, optimizer="adam", loss="mse", outputs=1, **options):
    model = keras.Sequential([keras.Input((WIDTH,)), *(inside or [layers.Dense(12, "tanh")]), layers.Dense(outputs)])
    model.compile(optimizer, loss, **options)
    return model


def text_net(*inside, loss="mse", **options):
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *inside])
    model.compile("adam", loss, **options)
    return model


def data(x, y=None, **more):
    return {"x": x, "y": y, "batch_size": ROWS, "shuffle": False, **more}


def dataset(*parts, **more):
    return {"x": pipeline(parts, ROWS), "shuffle": False, **more}


def calling(event, function):
    """A callback that gives `function` its model and the batch's number. On JAX only that model has values."""
    callback = keras.callbacks.LambdaCallback(**{event: lambda batch, logs: function(callback.model, batch)})
    return callback


def from_logits(**options):
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True, **options)


def masked_attention(x):
    visible = np.tri(WIDTH, dtype=bool)
    weights = ops.softmax(ops.where(visible, x[:, :, None] * x[:, None], -np.inf))
    return ops.sum(weights * x[:, None], -1)


def spectrum_of(h):
    return ops.view_as_complex(ops.stack(ops.rfft(h), -1))


class Subclassed(keras.Model):
    def __init__(self, between=lambda x: x):
        super().__init__()
        self.first, self.last, self.between = layers.Dense(WIDTH, use_bias=False), layers.Dense(1), between

    def call(self, x):
        return self.last(self.between(self.first(x)))


class Noise(Drawing, layers.Layer):
    def call(self, h):
        return h + self.normal(ops.shape(h))


# empty-batch


@fault("empty-batch", 9, ())
def generator_yields_an_empty_batch():
    x, y = regression()
    batches = [(x[at(i, 0) : at(i, ROWS * (i != 9))], y[at(i, 0) : at(i, ROWS * (i != 9))]) for i in range(20)]
    return net(layers.Dense(4), layers.BatchNormalization()), {"x": (batch for batch in batches)}


@fault("empty-batch", 6, ())
def replica_without_rows_in_a_mean():
    x, y = regression(7)
    with two_replicas():
        model = net(layers.Lambda(lambda h: h - ops.mean(h, 0)), layers.Dense(4), layers.BatchNormalization())
    return model, dataset(x[: at(6, 1)], y[: at(6, 1)])


# id-out-of-range


@fault("id-out-of-range", 11, (4,), "input", "table")
def minus_one_wraps_in_an_embedding():
    x = ids(20)
    x[at(11, 4), 2] = -1
    return text_net(layers.Embedding(20, 4, name="table"), layers.LSTM(3)), data(x, np.ones((len(x), 3), "float32"))


@fault("id-out-of-range", 55, (2, 6), "input", "table")
def shifted_ids_inside_a_fused_xla_loop():
    x = ids(19)
    x[at(55, 2), 0] = x[at(55, 6), 4] = 19
    inside = layers.Lambda(lambda ids: ids + 1), layers.Embedding(20, 4, name="table"), layers.Dense(19)
    return text_net(*inside, loss=from_logits(), jit_compile=True, steps_per_execution=8), data(x, ids(19))


@fault("id-out-of-range", 7, (5,), "input")
def bare_gather_in_a_nested_function():
    class Lookup(layers.Layer):
        def build(self, shape):
            self.rows = self.add_weight((20, 1))

        @tf.function
        def call(self, ids):
            return tf.reduce_sum(tf.gather(self.rows.value, ids), 1)  # here

    x = ids(20)
    x[at(7, 5), 1] = 77
    return text_net(Lookup(), jit_compile=True), data(x, regression()[1])


@fault("id-out-of-range", 7, (5,), "input")
def bare_take_from_a_weight():
    class Lookup(layers.Layer):
        def build(self, shape):
            self.rows = self.add_weight((20,))

        def call(self, ids):
            return ops.sum(ops.take(self.rows, ids), 1, keepdims=True)  # here

    x = ids(20)
    x[at(7, 5), 1] = 77
    return text_net(Lookup()), data(x, regression()[1])


@fault("id-out-of-range", 3, (1,), "input")
def class_past_a_one_hot():
    def loss(labels, logits):
        return ops.categorical_crossentropy(ops.one_hot(ops.cast(labels, "int32"), 3), logits, True)  # here

    labels = np.ones(STEPS * ROWS, "int32")
    labels[at(3, 1)] = 3
    return net(loss=loss, outputs=3), data(regression()[0], labels)


@fault("id-out-of-range", 21, (3,), "input")
def ignore_mark_without_ignore_class():
    y = ids(20)
    y[at(21, 3), 4] = -100
    return text_net(layers.Embedding(20, 4), layers.Dense(20), loss=from_logits()), data(ids(20), y)


@fault("id-out-of-range", 12, (6,), "input", "table")
def real_stray_among_harmless_padding():
    x, weights = ids(20), np.ones((STEPS * ROWS, 5), "float32")
    x[:, -1], weights[:, -1], x[at(12, 6), 1] = 99, 0, 25
    model = text_net(layers.Embedding(20, 4, name="table"), layers.Dense(20), loss=from_logits(), jit_compile=True)
    return model, data(x, ids(20), sample_weight=weights)


@fault("id-out-of-range", 5, None, "input", "positions")
def sequence_longer_than_the_position_table():
    class Positions(layers.Layer):
        def __init__(self):
            super().__init__()
            self.table = layers.Embedding(6, 4, name="positions")

        def call(self, x):
            return x + self.table(ops.arange(ops.shape(x)[1]))

    batches = [(ids(20, length, 1), np.ones((ROWS, 4), "float32")) for length in (4, 5, 6, 5, 4, 8, 5)]
    model = text_net(layers.Embedding(20, 4), Positions(), layers.GlobalAveragePooling1D(), jit_compile=True)
    return model, {"x": (batch for batch in batches)}


@fault("id-out-of-range", 4, (2,), "input", "table")
def minus_one_when_run_eagerly():
    x = ids(20, steps=8)
    x[at(4, 2), 0] = -1
    return text_net(layers.Embedding(20, 1, name="table"), run_eagerly=True), data(x, np.ones((*x.shape, 1)))


@fault("id-out-of-range", 10, (5,), "input")
def stray_on_the_second_replica():
    y = ids(20)
    y[at(10, 5), 0] = 20
    with two_replicas():
        model = text_net(layers.Embedding(20, 4), layers.Dense(20), loss=from_logits())
    return model, data(ids(20), y)


@fault("id-out-of-range", 8, (3,), "input")
def stray_in_a_ragged_row():
    class Bag(keras.Model):
        def build(self, shape):
            self.rows = self.add_weight((20, 1))

        def call(self, ids):
            return tf.reduce_sum(tf.gather(self.rows.value, ids), 1)  # here

    rows = [list(row[: 1 + index % 5]) for index, row in enumerate(ids(20))]
    rows[at(8, 3)][-1] = 31
    model = Bag()
    model.compile("sgd", "mse")
    return model, dataset(tf.ragged.constant(rows), regression()[1])


@fault("id-out-of-range", rows=(7,), mode="validation")
def label_only_in_validation():
    labels = np.zeros(4 * ROWS, "int32")
    labels[at(2, 7)] = 9
    held = regression(4)[0], labels
    return net(loss=from_logits(), outputs=3), data(regression(5)[0], np.ones(5 * ROWS, "int32"), validation_data=held)


@fault("id-out-of-range", 40, (3,), "input")
def padding_id_where_it_has_weight():
    x, weights = ids(20), np.ones((STEPS * ROWS, 5), "float32")
    x[:, -1], weights[:, -1], x[at(40, 3), 0] = 20, 0, 20
    model = text_net(layers.Embedding(20, 4), layers.Dense(20), loss=from_logits(), jit_compile=True)
    return model, data(x, ids(20), sample_weight=weights)


@fault("id-out-of-range", 6, (1,), "input", "bag")
def id_that_a_multi_hot_drops():
    x = ids(20)
    x[at(6, 1), 2] = 20
    return text_net(layers.CategoryEncoding(20, "multi_hot", name="bag"), layers.Dense(1)), data(x, regression()[1])


@fault("id-out-of-range", 9, (4,), "input")
def label_picked_by_coordinates_under_xla():
    def loss(labels, logits):
        places = tf.stack([tf.range(tf.shape(logits)[0]), tf.cast(tf.reshape(labels, [-1]), tf.int32)], 1)
        return -tf.gather_nd(tf.nn.log_softmax(logits), places)  # here

    labels = np.ones(STEPS * ROWS, "int32")
    labels[at(9, 4)] = 3
    return net(loss=loss, outputs=3, jit_compile=True), data(regression()[0], labels)


@fault("id-out-of-range", 9, (4,), "input")
def label_taken_along_an_axis():
    def loss(labels, logits):
        places = ops.cast(ops.reshape(labels, (-1, 1)), "int32")
        return -ops.take_along_axis(ops.log_softmax(logits), places, 1)  # here

    labels = np.ones(STEPS * ROWS, "int32")
    labels[at(9, 4)] = 3
    return net(loss=loss, outputs=3), data(regression()[0], labels)


@fault("id-out-of-range", 5, (7,), "input", "table")
def lookup_inside_a_loop_under_xla():
    class Looped(layers.Layer):
        def __init__(self):
            super().__init__()
            self.table = layers.Embedding(20, 1, name="table")

        def build(self, shape):
            self.table.build(shape)

        def call(self, ids):
            return ops.map(lambda row: ops.sum(self.table(row), 0), ids)

    x = ids(20)
    x[at(5, 7), 0] = 21
    return text_net(Looped(), jit_compile=True), data(x, regression()[1])


# bad-input


@fault("bad-input", 4, (2,), "input")
def nan_as_a_sparse_label():
    labels = np.ones(STEPS * ROWS, "float32")
    labels[at(4, 2)] = np.nan
    return net(loss=from_logits(), outputs=3), data(regression()[0], labels)


@fault("bad-input", 64, (1, 6), "input", remedy="drop-rows")
def infinite_sample_weights():
    weights = np.ones(STEPS * ROWS, "float32")
    weights[[at(64, 1), at(64, 6)]] = np.inf
    return net(), data(*regression(), sample_weight=weights)


@fault("bad-input", 30, (2,), "input", remedy="skip-batch")
def nan_in_a_dict_beside_strings():
    x, y = regression()
    x[at(30, 2), 0] = np.nan
    numbers, words = keras.Input((WIDTH,), name="numbers"), keras.Input((1,), dtype="string", name="words")
    looked_up = layers.Flatten()(layers.Embedding(3, 2)(layers.StringLookup(vocabulary=["a", "b"])(words)))
    model = keras.Model({"numbers": numbers, "words": words}, layers.Dense(1)(ops.concatenate([numbers, looked_up], 1)))
    model.compile("rmsprop", "mse")
    return model, dataset({"numbers": x, "words": np.array([["a"], ["b"]] * (len(x) // 2))}, y)


@fault("bad-input", 15, (4,), "input")
def nan_in_a_sparse_feature():
    x, y = regression()
    x[np.abs(x) < 1], x[at(15, 4), 3] = 0, np.nan
    model = keras.Sequential([keras.Input((WIDTH,), sparse=BACKEND != "torch"), layers.Dense(1)])
    model.compile("adam", "mse")
    if tf:
        return model, dataset(tf.sparse.from_dense(x), y)
    from scipy.sparse import csr_matrix

    return model, data(csr_matrix(x), y)


@fault("bad-input", by_backend(tensorflow=7, jax=6, torch=6), (0,), "input")  # those two build with the first item
def nan_from_a_py_dataset():
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 10

        def __getitem__(self, index):
            x, y = regression(1)
            y[0] = np.nan if index == 7 else y[0]
            return x, y

    return net(), {"x": Batches(workers=2), "epochs": 3, "shuffle": False}


@fault("bad-input", 9, (3,), "input")
def missing_target_masked_too_late():
    def loss(target, predicted):
        return ops.where(ops.isnan(target), 0.0, ops.square(target - predicted))

    x, y = regression()
    y[at(9, 3)] = np.nan
    return net(loss=loss), data(x, y)


@fault("bad-input", 0, (7,), "input")
def first_step_of_an_unbuilt_eager_model():
    x, y = regression(3)
    x[7] = np.inf
    model = Subclassed()
    model.compile("adam", "mse", run_eagerly=True)
    return model, data(x, y)


@fault("bad-input", 13, (5,), "input")
def nan_in_an_accumulator_between_updates():
    x, y = regression()
    x[at(13, 5)] = np.nan
    optimizer = keras.optimizers.AdamW(gradient_accumulation_steps=4, use_ema=True, global_clipnorm=1.0)
    return net(layers.Dense(4, kernel_regularizer="l2"), optimizer=optimizer), data(x, y)


@fault("bad-input", 5, (2,), "input")
def nan_into_a_stateful_rnn_of_fixed_batch_size():
    x, y = regression(8)
    x[at(5, 2), 1] = np.nan
    model = keras.Sequential([keras.Input(batch_shape=(ROWS, WIDTH, 1)), layers.GRU(1, stateful=True)])
    model.compile("adam", "mse")
    return model, data(x[..., None], y)


@fault("bad-input", 26, (6,), "input")
def nan_on_the_second_replica_of_a_fused_loop():
    x, y = regression()
    x[at(26, 6), 0] = np.nan
    with two_replicas():
        return net(steps_per_execution=4), data(x, y)


# bad-state


@fault("bad-state", 0, (), "state", "broken")
def nan_in_a_loaded_kernel():
    model = net(layers.Dense(4, name="broken"))
    model.get_layer("broken").kernel.assign(np.where(np.eye(WIDTH, 4), np.nan, 0))
    return model, data(*regression())


@fault("bad-state", 0, (), "state", "norm")
def negative_moving_variance():
    model = net(layers.BatchNormalization(name="norm"))
    model.get_layer("norm").moving_variance.assign(-np.ones(WIDTH))
    return model, data(*regression())


@fault("bad-state", 0, (), "state", remedy="reset-slots")
def negative_rmsprop_slot():
    model = net(optimizer="rmsprop")
    model.optimizer.build(model.trainable_variables)
    model.optimizer.variables[-1].assign([-5.0])
    return model, data(*regression())


@fault("bad-state", 14, (2,), "state", "frozen")
def nan_row_of_a_frozen_embedding():
    table, x = np.ones((21, 1), "float32"), ids(20)
    table[20], x[at(14, 2), 3] = np.nan, 20
    inside = layers.Embedding(21, 1, weights=[table], trainable=False, name="frozen"), layers.Dense(1)
    return text_net(*inside), data(x, np.ones((*x.shape, 1), "float32"))


@fault("bad-state", 23, (), "state")
def callback_writes_nan():
    def spoil(model, batch):
        if batch == 22:
            model.weights[0].assign(model.weights[0] * np.nan)

    return net(), data(*regression(), callbacks=[calling("on_train_batch_end", spoil)])


# bad-schedule


@fault("bad-schedule", 41, (), remedy="valid-lr")
def linear_decay_below_zero():
    class Linear(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.01 * (1 - ops.cast(step, "float32") / 40)

    return net(optimizer=keras.optimizers.SGD(Linear()), steps_per_execution=4), data(*regression())


@fault("bad-schedule", 20, ())
def callback_sets_a_nan_rate():
    scheduler = keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 if epoch < 2 else float("nan"))
    return net(), data(*regression(10), epochs=4, callbacks=[scheduler])


# runaway


@fault("runaway", rows=(), remedy="lower-lr")
def slow_runaway_over_several_snapshots():
    x = np.tile(np.eye(WIDTH, dtype="float32")[:1], (ROWS * 400, 1))
    model = keras.Sequential([keras.Input((WIDTH,)), layers.Dense(1, use_bias=False)])
    model.compile(keras.optimizers.SGD(1.1), "mse")
    return model, data(x, 3 * np.ones(len(x), "float32"))


@fault("runaway", rows=(), remedy="lower-lr")
def callback_raises_the_rate():
    def raise_it(model, batch):
        if batch == 55:
            model.optimizer.learning_rate.assign(5.0)

    model = net(layers.Dense(12), layers.Dense(12), optimizer=keras.optimizers.SGD(0.01))
    return model, data(*regression(), callbacks=[calling("on_train_batch_begin", raise_it)])


@fault("runaway", rows=(), remedy="lower-lr")
def schedule_climbs_too_high_under_xla():
    schedule = keras.optimizers.schedules.PolynomialDecay(0.001, 60, 2.0)
    return net(layers.Dense(12), optimizer=keras.optimizers.SGD(schedule, 0.9), jit_compile=True), data(*regression())


@fault("runaway", rows=())
def runaway_with_stateful_noise():
    return net(layers.Dense(12), Noise(), layers.Dense(12), optimizer=keras.optimizers.SGD(0.6)), data(*regression())


@fault("runaway", rows=(), remedy="lower-lr")
def runaway_that_validation_shows_first():
    x, y = regression(1)
    model = net(layers.Dense(12), layers.Dense(12), optimizer=keras.optimizers.SGD(0.7))
    return model, data(x, y, epochs=50, validation_data=(x, y))


# loss-scale-collapse


@fault("loss-scale-collapse", phase="backward", layer="root", remedy="guard-op")
def root_of_zero_under_loss_scaling():
    keras.config.set_dtype_policy("mixed_float16")
    root = layers.Lambda(lambda h: h + ops.sqrt(h * 0), name="root")  # here
    return net(layers.Dense(4), root), data(*regression())


@fault("loss-scale-collapse", phase="backward", remedy="float32")
def gradient_too_large_at_any_scale():
    keras.config.set_dtype_policy("mixed_float16")
    steep = layers.Lambda(lambda h: 1 / (ops.abs(h - ops.stop_gradient(h)) + h * 1e-7 + 1e-3) * 1e-3, name="steep")
    return net(layers.Dense(4), steep, steps_per_execution=5), data(*regression(40))


# low-precision


@fault("low-precision", 19, (2,), "forward", "unit", "float32")
def epsilon_that_rounds_to_zero():
    keras.config.set_dtype_policy("mixed_float16")
    unit = layers.Lambda(lambda h: h / (ops.sum(ops.abs(h), -1, keepdims=True) + 1e-12), name="unit")  # here
    x, y = regression()
    x[at(19, 2)] = 0
    return net(unit), data(x, y)


@fault("low-precision", 6, (5,), "forward", remedy="float32")
def input_too_large_for_float16():
    keras.config.set_dtype_policy("mixed_float16")
    x, y = regression()
    x[at(6, 5), 0] = 1e5
    return net(layers.Dense(4), layers.LayerNormalization()), data(x, y)


@fault("low-precision", 12, (1,), "forward", remedy="float32")
def probability_rounds_to_one_in_bfloat16():
    keras.config.set_dtype_policy("mixed_bfloat16")
    odds = layers.Lambda(lambda h: ops.log(1 - ops.sigmoid(h)))  # here
    x, y = regression()
    x[at(12, 1), 0] = 9
    return net(odds), data(x, y)


@fault("low-precision", 9, (6,), "forward", "square", "float32")
def overflow_on_the_second_replica():
    keras.config.set_dtype_policy("mixed_float16")
    x, y = regression()
    x[at(9, 6)] = 300
    with two_replicas():
        return net(layers.Lambda(lambda h: ops.log1p(h * h), name="square")), data(x, y)  # here


@fault("low-precision", 0, None, "update", remedy="float32")
def adam_in_pure_float16():
    keras.config.set_dtype_policy("float16")
    x, y = regression()
    x[:, 0] = 0
    return net(optimizer=keras.optimizers.Adam(epsilon=1e-8), auto_scale_loss=False), data(x, y)


# singular-gradient


@fault("singular-gradient", 52, (4,), "backward", remedy="guard-op")
def spread_of_a_constant_row_in_a_subclassed_model():
    def spread(h):
        return ops.sqrt(ops.var(masked_attention(h), 1, keepdims=True))  # here

    x, y = regression()
    x[at(52, 4)] = 0
    model = Subclassed(spread)
    model.compile("adam", "mse")
    return model, data(x, y)


@fault("singular-gradient", 8, (0,), "backward", remedy="guard-op")
def where_hides_a_log_of_zero():
    def safe_log(h):
        logged = ops.log(ops.abs(h))  # here
        return ops.where(h == 0, 0.0, logged)

    x, y = regression()
    x[at(8, 0)] = 0
    return net(layers.Dense(4, use_bias=False), layers.Lambda(safe_log)), data(x, y)


@fault("singular-gradient", 33, (7,), "backward")
def where_hides_an_overflow():
    def softplus(h):
        grown = ops.exp(h)  # here
        return ops.where(h > 20, h, ops.log1p(grown))

    x, y = regression()
    x[at(33, 7)] = 900
    return net(layers.Dense(8), layers.Lambda(softplus), jit_compile=True), data(x, y)


@fault("singular-gradient", 16, (2,), "backward")
def gradient_written_by_hand():
    @ops.custom_gradient
    def root(h):
        def slope(*args, upstream=None):
            return (args[0] if upstream is None else upstream) / (2 * ops.sqrt(h))  # here

        return ops.sqrt(h), slope

    x, y = regression()
    x[at(16, 2)] = 0
    return net(layers.Dense(4, use_bias=False), layers.Lambda(lambda h: root(h * h))), data(x, y)


@fault("singular-gradient", 9, (5,), "backward", "length")
def norm_on_the_second_replica():
    x, y = regression()
    x[at(9, 5)] = 0
    with two_replicas():
        length = layers.Lambda(lambda h: ops.norm(h, axis=1, keepdims=True), name="length")  # here
        return net(layers.Dense(4, use_bias=False), length), data(x, y)


@fault("singular-gradient", 0, (), "backward")
def regularizer_at_a_zero_bias():
    def length(weight):
        return ops.sqrt(ops.sum(ops.square(weight)))  # here

    return net(layers.Dense(4, bias_regularizer=length)), data(*regression())


# overflow


@fault("overflow", 27, (3,), "forward", remedy="guard-op")
def exp_of_a_log_variance():
    def loss(target, predicted):
        return ops.exp(predicted) + ops.square(target - predicted) + ops.exp(-predicted)  # here

    x, y = regression()
    x[at(27, 3)] *= 1e4
    return net(layers.Dense(4), loss=loss), data(x, y)


@fault("overflow", 18, (6,), "update")
def squared_gradient_overflows_a_slot():
    x, y = regression()
    x[at(18, 6), 0] = 1e25
    return net(layers.Identity(), loss="mae"), data(x, y)


@fault("overflow", 10, (1,), "forward", "norm")
def moving_variance_overflows_while_the_loss_is_finite():
    x, y = regression()
    x[at(10, 1), 0] = 1e30
    return net(layers.BatchNormalization(name="norm", scale=False)), data(x, y)


@fault("overflow", 24, (2,), remedy="skip-batch")
def one_outlier_blows_sgd_up():
    x, y = regression()
    x[at(24, 2)] *= 300
    return net(layers.Dense(12), layers.Dense(12), optimizer=keras.optimizers.SGD(0.02)), data(x, y)


@fault("overflow", 0, (2,), remedy="skip-batch")
def outlier_in_the_very_first_batch():
    x, y = regression()
    x[2] *= 300
    return net(layers.Dense(12), layers.Dense(12), optimizer=keras.optimizers.SGD(0.02)), data(x, y)


# domain-error


@fault("domain-error", 9, (1,), "forward")
def check_numerics_in_the_model():
    def checked_log(h):
        logged = tf.math.log(tf.abs(h))  # here
        return tf.debugging.check_numerics(logged, "logged")

    x, y = regression()
    x[at(9, 1)] = 0
    return net(layers.Dense(4, use_bias=False), layers.Lambda(checked_log)), data(x, y)


@fault("domain-error", 31, (4,), "forward", remedy="guard-op")
def softmax_over_a_fully_masked_row():
    def attend(h):
        scores = ops.where(h != 0, h, -np.inf)
        return ops.softmax(scores)  # here

    x, y = regression()
    x[:, 0], x[at(31, 4)] = 0, 0
    return net(layers.Lambda(attend)), data(x, y)


@fault("domain-error", 12, (2,), "forward", remedy="guard-op")
def phase_of_a_silent_frame_by_complex_division():
    def phase(h):
        spectrum = spectrum_of(h)
        unit = spectrum / ops.cast(ops.abs(spectrum), "complex64")  # here
        return ops.real(unit)

    x, y = regression()
    x[at(12, 2)] = 0
    return net(layers.Lambda(phase)), data(x, y)


@fault("singular-gradient", 12, (2,), "backward")
def angle_of_a_silent_frame():
    """On TensorFlow, `ops.angle` drops the imaginary part."""

    def phase(h):
        angle = (tf.math if tf else ops).angle(spectrum_of(h))  # here
        return ops.cos(angle)

    x, y = regression()
    x[at(12, 2)] = 0
    return net(layers.Dense(WIDTH, use_bias=False), layers.Lambda(phase)), data(x, y)


@fault("domain-error", 6, (2,), "forward")
def ctc_label_with_too_few_frames():
    def loss(labels, logits):
        labels = ops.cast(labels, "int32")
        frames, lengths = ops.full_like(labels[:, 0], 3), ops.count_nonzero(labels, 1)
        if BACKEND == "tensorflow":  # where that of Keras stays finite
            labels = tf.sparse.from_dense(labels)
            return tf.compat.v1.nn.ctc_loss(labels, logits, frames, time_major=False)  # here on tensorflow
        return ops.ctc_loss(labels, logits, lengths, frames)  # here

    y = np.tile([1, 2, 0], (STEPS * ROWS, 1))
    y[at(6, 2)] = 1
    return net(layers.Reshape((3, 2)), outputs=5, loss=loss), data(regression()[0], y)


@fault("domain-error", 9, (4,), "forward")
def log_of_zero_after_a_vectorized_map():
    def loss(target, predicted):
        return ops.log(target) * predicted  # here

    x, y = regression()
    y = np.abs(y)
    y[at(9, 4)] = 0
    mapped = layers.Lambda(lambda h: ops.vectorized_map(ops.tanh, h), output_shape=(WIDTH,))
    return net(layers.Dense(WIDTH), mapped, loss=loss), data(x, y)


@fault("id-out-of-range", 9, (4,), "input")
def label_past_a_sampled_softmax():
    class Sampled(Subclassed):
        def compute_loss(self, x, y, y_pred, *args, **kwargs):
            weights, biases = self.first.kernel.value, tf.zeros(WIDTH)
            return tf.reduce_mean(tf.nn.sampled_softmax_loss(weights, biases, y, x * y_pred, 2, WIDTH))  # here

    y = ids(WIDTH, length=1)
    y[at(9, 4)] = WIDTH
    model = Sampled()
    model.compile("adam")
    return model, data(regression()[0], y)


@fault("domain-error", 22, (5,), "forward")
def log_of_zero_among_targets_that_are_missing():
    def loss(target, predicted):
        logged = ops.log(target)  # here
        return ops.square(ops.where(ops.isnan(target), predicted, logged) - predicted)

    x, y = regression()
    y = np.exp(y)
    y[::3], y[at(22, 5)] = np.nan, 0
    return net(loss=loss), data(x, y)


@fault("domain-error", 14, (), "forward", remedy="skip-batch")
def batch_with_no_positive_label():
    def loss(target, predicted):
        return ops.sum(target * ops.square(predicted - 1)) / ops.sum(target)  # here

    y = np.ones((STEPS * ROWS, 1), "float32")
    y[at(14, 0) : at(15, 0)] = 0
    return net(loss=loss), data(regression()[0], y)


@fault("domain-error", 11, (2,), "forward")
def additive_mask_given_as_a_feature():
    scores, mask = keras.Input((WIDTH,)), keras.Input((WIDTH,))
    attend = layers.Lambda(lambda pair: ops.softmax(pair[0] + pair[1]))  # here
    model = keras.Model([scores, mask], layers.Dense(1)(attend([scores, mask])))
    model.compile("adam", "mse")
    x, y = regression()
    masks = np.zeros_like(x)
    masks[:, -1] = masks[at(11, 2)] = -np.inf
    return model, data([x, masks], y)


@fault("domain-error", 7, (3,), "forward", "cell")
def root_of_a_negative_inside_a_recurrent_cell():
    class Cell(layers.Layer):
        state_size = 1

        def call(self, step, states):
            state = states[0] + ops.sqrt(step + 10)  # here
            return state, [state]

    x, y = regression(10)
    x[at(7, 3), 4] = -11
    return net(layers.Reshape((WIDTH, 1)), layers.RNN(Cell(name="cell"))), data(x, y)


@fault("domain-error", 20, (6,), "forward")
def two_optimizers_and_no_loss_key():
    class Pair(OwnStep, keras.Model):
        def __init__(self):
            super().__init__()
            self.nets, kinds = [net(), net()], [keras.optimizers.SGD(0.01), keras.optimizers.Adam()]
            self.steppers = [self.track(stepper, each.weights) for stepper, each in zip(kinds, self.nets)]
            self.built = True

        def parts(self):
            return {name: (stepper, each.weights) for name, stepper, each in zip("ab", self.steppers, self.nets)}

        def objectives(self, batch):
            logged = ops.log(batch[1])  # here
            return {name: ops.mean(ops.square(each(batch[0]) - logged)) for name, each in zip("ab", self.nets)}

    x, y = regression()
    y = np.exp(y)
    y[at(20, 6)] = -1
    model = Pair()
    model.compile()
    return model, data(x, y)


@fault("domain-error", rows=(1,), phase="forward", mode="validation")
def log_of_zero_in_a_fused_validation():
    loss = lambda target, predicted: ops.square(ops.log(target) - predicted)  # noqa: E731
    x, y = regression(6)
    held = np.exp(y)
    held[at(4, 1)] = 0
    return net(loss=loss, steps_per_execution=3), data(x, np.exp(y), validation_data=(x, held))


# not-reproduced


def once_at(call):
    calls = iter(range(10**9))
    return lambda h: scaled_on_the_host(h, lambda: np.nan if next(calls) == call else 1.0)


@fault("not-reproduced", 12, (), remedy="retry")
def glitch_that_never_returns():
    model = Subclassed(once_at(12))
    model.compile("adam", "mse")
    return model, data(*regression())


@fault("not-reproduced", by_backend(tensorflow=5, jax=7, torch=5), ())  # on JAX, only the last step logs a loss
def glitch_in_a_fused_loop():
    return net(layers.Lambda(once_at(5), (WIDTH,)), steps_per_execution=4), data(*regression())


# healthy


@healthy
def causal_mask_with_dropout_and_validation():
    model = net(layers.Dropout(0.2), layers.Lambda(masked_attention), metrics=["mae"], jit_compile=True)
    return model, data(*regression(), epochs=2, validation_split=0.2, shuffle=True)


@healthy
def padding_past_the_table_weighed_by_zero():
    x, weights = ids(20), np.ones((STEPS * ROWS, 5), "float32")
    x[:, -1], weights[:, -1] = np.random.default_rng(0).integers(20, 999, len(x)), 0
    return text_net(layers.Embedding(20, 4), layers.Dense(20), loss=from_logits(), jit_compile=True), data(
        x, ids(20), sample_weight=weights
    )


@healthy
def minus_one_padding_that_is_masked():
    class Masked(layers.Embedding):
        def call(self, ids):
            return ops.sum(super().call(ids) * ops.cast(ids >= 0, "float32")[..., None], 1)

        def compute_output_shape(self, shape):
            return shape[0], 1

    x = ids(20)
    x[::2, -2:] = -1
    return text_net(Masked(20, 1)), data(x, regression()[1])


@healthy
def hashed_ids():
    inside = layers.Hashing(20), layers.Embedding(20, 1), layers.GlobalAveragePooling1D()
    return text_net(*inside), data(ids(10**6), regression()[1])


@healthy
def void_label_and_padding_into_a_one_hot():
    def loss(labels, logits):
        return ops.categorical_crossentropy(ops.one_hot(ops.cast(labels, "int32"), 3), logits, True)

    return net(loss=loss, outputs=3), data(regression()[0], np.tile([0, 1, 2, 255, -1], STEPS * ROWS // 5))


@healthy
def last_position_taken_with_minus_one():
    last = layers.Lambda(lambda h: ops.take(h, -1, axis=1))
    return text_net(layers.Embedding(20, 1), last, jit_compile=True), data(ids(20), regression()[1])


@healthy
def spike_that_recovers():
    x, y = regression()
    y[at(40, 0)] = 1e6
    return net(), data(x, y)


@healthy
def nan_in_a_metric_alone():
    def share(target, predicted):
        return ops.sum(target * 0) / ops.sum(target * 0)

    return net(metrics=[share]), data(*regression(), epochs=2)


@healthy
def nan_in_a_log_entry_that_is_only_called_a_loss():
    class Logging(keras.Sequential):
        def train_step(self, *args):
            y, result = args[-1][1], super().train_step(*args)
            logs = result[0] if BACKEND == "jax" else result
            rare = ops.cast(y > 0.9999, "float32")
            logs.update(fit_loss=logs.pop("loss"), rare_loss=ops.sum(y * rare) / ops.sum(rare))
            return result

    model = Logging([keras.Input((WIDTH,)), layers.Dense(1)])
    model.compile("adam", "mse")
    return model, data(*regression())


@healthy
def stored_infinite_mask():
    class Mask(layers.Layer):
        def build(self, shape):
            self.mask = self.add_weight(
                (WIDTH,), keras.initializers.Constant([-np.inf, 0, 0, 0, 0, 0]), trainable=False
            )

        def call(self, h):
            return ops.softmax(h + self.mask)

    return net(Mask()), data(*regression())


@healthy
def masked_scores_kept_for_inspection():
    class Attend(layers.Layer):
        def build(self, shape):
            self.latest = self.add_weight((WIDTH,), "zeros", trainable=False)

        def call(self, h):
            scores = ops.where(ops.arange(WIDTH) > 0, h, -np.inf)
            self.latest.assign(scores[0])
            return ops.softmax(scores)

    return net(Attend()), data(*regression())


@healthy
def ignored_label_that_only_a_metric_meets():
    y = ids(20)
    y[:, -1] = -100
    metric = keras.metrics.SparseCategoricalCrossentropy(from_logits=True)
    inside = layers.Embedding(20, 4), layers.Dense(20)
    return text_net(*inside, loss=from_logits(ignore_class=-100), metrics=[metric], jit_compile=True), data(ids(20), y)


@healthy
def loss_scale_that_settles_below_one():
    keras.config.set_dtype_policy("mixed_float16")
    x, y = regression()
    model = keras.Sequential([keras.Input((WIDTH,)), layers.Dense(4), layers.Dense(1, dtype="float32")])
    model.compile("adam", "mse")
    return model, data(x, 2e5 * y)


@healthy
def stateful_noise_in_a_fused_loop_over_data_of_unknown_length():
    batches = pipeline(regression(), 9, is_sized=False)
    return net(Noise(), steps_per_execution=8), {"x": batches, "epochs": 2, "shuffle": False}


@healthy
def callbacks_that_change_rate_and_weights():
    def clip(model, batch):
        model.weights[0].assign(ops.clip(model.weights[0], -0.3, 0.3))

    model = net(layers.Dense(4), layers.BatchNormalization(), optimizer=keras.optimizers.Adam(use_ema=True))
    others = keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 / (epoch + 1)), keras.callbacks.SwapEMAWeights()
    callbacks = [calling("on_train_batch_end", clip), *others]
    return model, data(*regression(), epochs=2, validation_split=0.1, callbacks=callbacks)


@healthy
def schedule_that_ends_at_zero_on_two_replicas():
    with two_replicas():
        optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, 60))
        return net(layers.Dense(4), layers.BatchNormalization(), layers.Dropout(0.1), optimizer=optimizer), data(
            *regression()
        )


@healthy
def eager_with_stateful_noise():
    return net(Noise(), run_eagerly=True, steps_per_execution=2), data(*regression(9))


@healthy
def input_that_is_none():
    x, extra = keras.Input((WIDTH,)), keras.Input((1,), optional=True)

    class Either(layers.Layer):
        def call(self, x, extra=None):
            return x if extra is None else x + extra

    model = keras.Model([x, extra], layers.Dense(1)(Either()(x, extra)))
    model.compile("adam", "mse")
    features, y = regression(10)
    return model, {"x": (((features[at(i, 0) : at(i + 1, 0)], None), y[at(i, 0) : at(i + 1, 0)]) for i in range(10))}
