"""What a case cannot write in keras.ops, as a user of each back end would write it."""

import contextlib
import inspect
import re

import keras
import numpy as np
from keras import ops

BACKEND = keras.backend.backend()
tf = jax = torch = None  # so a case that calls another framework than its back end fails
if BACKEND == "tensorflow":
    import tensorflow as tf
elif BACKEND == "jax":
    import jax
else:
    import torch


def by_backend(**values):
    return values[BACKEND]


def marked_line(function):
    """The number of its line that ends in `# here`, or in `# here on` and this back end."""
    lines, first = inspect.getsourcelines(function)
    return next((at for at, text in enumerate(lines, first) if re.search(rf"# here( on {BACKEND})?$", text)), None)


def pipeline(parts, size, encode=None, is_sized=True):
    """Batches of `size` rows of these arrays, each passed through `encode`. Keras on JAX takes PyTorch's loaders."""
    if tf:
        batches = tf.data.Dataset.from_tensor_slices(parts).batch(size)
        batches = batches.map(encode) if encode else batches
        return batches if is_sized else batches.filter(lambda *_: True)
    from torch.utils import data

    parts = list(map(ops.convert_to_numpy, encode(*map(ops.convert_to_tensor, parts)))) if encode else parts
    batches = [tuple(each[at : at + size] for each in parts) for at in range(0, len(parts[0]), size)]

    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(batches)

    return data.DataLoader(batches if is_sized else Stream(), None)


def two_replicas():
    """TensorFlow mixes up the collectives of two strategies in one process, so these use none."""
    if jax:
        keras.distribution.set_distribution(keras.distribution.DataParallel(devices=jax.devices()[:2]))
        return contextlib.nullcontext()
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice()).scope()


def scaled_on_the_host(h, number):
    """`h` times what the Python function `number` gives anew at each step."""
    if torch:
        return h if h.is_meta else h * number()  # Keras builds a model with meta tensors
    if jax:
        return h * jax.experimental.io_callback(lambda: np.float32(number()), jax.ShapeDtypeStruct((), "float32"))
    return h * tf.ensure_shape(tf.numpy_function(lambda: np.float32(number()), [], tf.float32), ())


class Drawing:
    """For a layer. It draws from the framework's global generator, or on JAX, which has none, from its own."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.seed = keras.random.SeedGenerator() if jax else None

    def normal(self, shape):
        return (
            keras.random.normal(shape, seed=self.seed) if jax else tf.random.normal(shape) if tf else torch.randn(shape)
        )

    def uniform(self, low=0, high=1):
        if jax:
            return keras.random.uniform((), low, high, seed=self.seed)
        return tf.random.uniform([], low, high) if tf else low + (high - low) * torch.rand(())

    def choose(self, logits):
        if jax:
            return keras.random.categorical(logits, 1, seed=self.seed)[:, 0]
        return (tf.random.categorical(logits, 1) if tf else torch.multinomial(logits.softmax(-1), 1))[:, 0]


class OwnStep:
    """For a model. Its `train_step` logs the dict `objectives(batch)`, and lowers each loss with its own optimizer.

    `parts()` has the optimizer and the weights for each key.
    """

    def train_step(self, *args):
        return by_backend(tensorflow=self._with_a_tape, jax=self._stateless, torch=self._with_autograd)(*args)

    def _with_a_tape(self, batch):
        with tf.GradientTape(persistent=True) as tape:
            logs = self.objectives(batch)
        return self._apply(logs, {key: tape.gradient(logs[key], weights) for key, (_, weights) in self.parts().items()})

    def _with_autograd(self, batch):
        logs, slopes = self.objectives(batch), {}
        for key, (_, weights) in self.parts().items():
            self.zero_grad()
            logs[key].backward(retain_graph=True)
            slopes[key] = [each.value.grad for each in weights]
        with torch.no_grad():
            return self._apply(logs, slopes)

    def _stateless(self, state, batch):
        groups = (
            self.trainable_variables,
            self.non_trainable_variables,
            self.optimizer.variables,
            self.metrics_variables,
        )
        given = [pair for group, values in zip(groups, state) for pair in zip(group, values)]

        def objective(values, key, weights):
            with keras.StatelessScope([*given, *zip(weights, values)]) as scope:
                logs = self.objectives(batch)
            return logs[key], (logs, [scope.get_current_value(each) for each in groups[1]])

        slopes = {}
        with keras.StatelessScope(given) as scope:
            for key, (_, weights) in self.parts().items():
                values = [each.value for each in weights]
                slopes[key], (logs, buffers) = jax.grad(objective, has_aux=True)(values, key, weights)
            for each, value in zip(groups[1], buffers):
                each.assign(value)
            self._apply(logs, slopes)
        return logs, tuple([scope.get_current_value(each) for each in group] for group in groups)

    def _apply(self, logs, slopes):
        for key, (optimizer, weights) in self.parts().items():
            optimizer.apply(slopes[key], weights)
        return {key: ops.stop_gradient(each) for key, each in logs.items()} if torch else logs

    def track(self, optimizer, weights):
        """A further optimizer. A step on JAX can change only the variables that the model holds."""
        optimizer.build(weights)
        if jax:
            self.slots = [*getattr(self, "slots", ()), *optimizer.variables]
        return optimizer
