"""Runs that fail as people have reported in public, written anew, each with the fix that makes it train.

The truths come from plain training alone. None stands where one is ambiguous or hangs on last-bit rounding.
`says` and `never` are case-insensitive patterns for a report without its quoted source.
"""

import dataclasses
from typing import Callable, Optional

import keras
import numpy as np
from keras import layers, ops

from tests.faults import ROWS, STEPS, WIDTH, at, data, from_logits, ids, net, regression
from tests.portable import Drawing, OwnStep, by_backend, marked_line, pipeline, tf

REPORTED = []


@dataclasses.dataclass
class Reported:
    build: Callable
    causes: tuple
    step: Optional[int] = None
    rows: Optional[tuple] = None
    trigger: Optional[str] = None
    says: tuple = ()
    never: tuple = ()

    @property
    def line(self):
        return marked_line(self.build)


def reported(*causes, **truth):
    def register(build):
        REPORTED.append(Reported(build, causes, **truth))
        return build

    return register


def stack(shape, *body):
    return keras.Sequential([keras.Input(shape), *body])


def one_hot(labels, classes):
    return np.eye(classes, dtype="float32")[labels]


def pictures(side, channels=1):
    return np.random.default_rng(3).uniform(size=(STEPS * ROWS, side, side, channels)).astype("float32")


# Losses written by hand


@reported("singular-gradient", says=(r"\bpow|exponent|gamma", "clip|maximum|epsilon|floor|logits"), never=("padding",))
def focal_loss_with_gamma_below_one(fixed=False):
    """Once a sigmoid rounds to 1, the focal weight is 0 to the power 0.5, which has no slope.

    https://github.com/fizyr/keras-retinanet/issues/706
    """

    def focal(label, p):
        miss = ops.where(label > 0, 1 - p, p)
        if fixed:
            miss = ops.clip(miss, 1e-7, 1.0)
        weight = miss**0.5  # here
        return weight * ops.binary_crossentropy(label, p)

    x, y = regression()
    model = stack((WIDTH,), layers.Dense(16, "relu"), layers.Dense(1, "sigmoid"))
    model.compile(keras.optimizers.Adam(0.03), focal)
    return model, data(x, (y > 0).astype("float32"), epochs=2)


@reported("singular-gradient", step=23, rows=(5,), trigger="batch", says=("sqrt|root", "maximum|epsilon|floor|1e-"))
def siamese_pair_of_one_sample_twice(fixed=False):
    """A pair holds the same sample on both sides, so its distance is the root of 0.

    https://github.com/keras-team/keras/issues/9097
    """

    def distance(pair):
        squares = ops.sum(ops.square(pair[0] - pair[1]), axis=1, keepdims=True)
        if fixed:
            squares = ops.maximum(squares, 1e-7)
        return ops.sqrt(squares)  # here

    left, _ = regression()
    right = left[::-1].copy()
    right[at(23, 5)] = left[at(23, 5)]
    same = ((left[:, :1] > 0) == (right[:, :1] > 0)).astype("float32")
    tower = stack((WIDTH,), layers.Dense(12, "tanh"), layers.Dense(4))
    sides = [keras.Input((WIDTH,)), keras.Input((WIDTH,))]
    gap = layers.Lambda(distance)([tower(side) for side in sides])
    model = keras.Model(sides, layers.Dense(1, "sigmoid")(gap))
    model.compile(keras.optimizers.RMSprop(0.02), "binary_crossentropy")
    return model, data([left, right], same, epochs=2)


@reported("domain-error", step=31, trigger="batch", says=("divi|denominator", r'label|target|"y"|class'))
def generalized_dice_without_a_class(fixed=False):
    """Each class is weighed by 1 over its squared area, and one batch shows no pixel of a class.

    https://github.com/keras-team/keras/issues/10890
    """

    def dice(truth, p):
        area = ops.sum(truth, (0, 1, 2))
        if fixed:
            area = ops.maximum(area, 1.0)
        weight = 1 / ops.square(area)  # here
        overlap = ops.sum(weight * ops.sum(truth * p, (0, 1, 2)))
        return 1 - 2 * overlap / ops.sum(weight * ops.sum(truth + p, (0, 1, 2)))

    x = pictures(4)
    x[at(31, 0) : at(32, 0)] *= 0.8
    model = stack((4, 4, 1), layers.Conv2D(8, 1, activation="relu"), layers.Conv2D(3, 1, activation="softmax"))
    model.compile(keras.optimizers.Adam(0.02), dice)
    return model, data(x, one_hot(np.digitize(x[..., 0], [0.5, 0.85]), 3))


@reported("domain-error", step=40, trigger="batch", says=("divi|denominator|0 ?/ ?0",), never=("learning.rate=",))
def triplet_loss_on_a_short_last_batch(fixed=False):
    """The last batch has three samples of three classes, so the mean over its positive pairs is 0 / 0.

    https://github.com/tensorflow/tensorflow/issues/20253
    """

    def triplet(label, h):
        label = ops.reshape(label, [-1, 1])
        gaps = ops.sum(ops.square(h[:, None] - h[None]), -1)
        same = ops.cast(label == ops.transpose(label), "float32")
        positive = same - ops.eye(ops.shape(h)[0])
        nearest_other = ops.min(gaps + 100 * same, 1, keepdims=True)
        hinge = ops.relu(1 + gaps - nearest_other)
        return ops.sum(hinge * positive) / ops.sum(positive)  # here

    count = at(40, 0 if fixed else 3)
    labels = np.arange(count) % 4
    x = regression()[0][:count] + 3 * one_hot(labels, WIDTH)
    return net(optimizer=keras.optimizers.Adam(0.01), loss=triplet, outputs=4), data(x, labels, epochs=2)


@reported("domain-error", step=27, rows=(3,), trigger="batch", says=(r"\blog", r'label|target|"y"'), never=("padding",))
def weibull_likelihood_of_a_time_of_zero(fixed=False):
    """The continuous Weibull likelihood takes the log of the time to an event, and one time is 0.

    https://github.com/ragulpr/wtte-rnn/issues/33
    """

    def weibull(outcome, predicted):
        time, seen = outcome[:, 0], outcome[:, 1]
        scale, shape = ops.exp(predicted[:, 0]), ops.softplus(predicted[:, 1])
        log_ratio = ops.log(time / scale)  # here
        return ops.exp(shape * log_ratio) - seen * (ops.log(shape) + shape * log_ratio)

    x, y = regression()
    rng = np.random.default_rng(4)
    days = np.ceil(5 * np.exp(y[:, 0]) * rng.weibull(2, len(x)))
    days[at(27, 3)] = 0.5 if fixed else 0
    outcome = np.stack([days, rng.uniform(size=len(x)) < 0.8], 1).astype("float32")
    model = stack((3, 2), layers.GRU(4), layers.Dense(2))
    model.compile(keras.optimizers.Adam(0.02), weibull)
    return model, data(x.reshape(-1, 3, 2), outcome)


@reported("singular-gradient", step=12, rows=(4,), trigger="batch", says=(r"\bpow|ssim",), never=("padding",))
def multiscale_ssim_of_an_inverted_picture(fixed=False):
    """Multiscale SSIM cuts a negative similarity to 0 and raises that to a fractional power.

    https://github.com/tensorflow/tensorflow/issues/50400
    """

    def multiscale(clean, restored):
        return 1 - tf.image.ssim_multiscale(clean, restored, 1.0, (0.4, 0.6), filter_size=3)  # here

    def single_scale(clean, restored):
        return 1 - tf.image.ssim(clean, restored, 1.0, filter_size=3)

    clean = pictures(8)
    x = 0.5 * clean + 0.1
    x[at(12, 4)] = 1 - x[at(12, 4)]
    picture = keras.Input((8, 8, 1))
    model = keras.Model(picture, picture + layers.Conv2D(1, 1, kernel_initializer="zeros")(picture))
    model.compile(keras.optimizers.Adam(0.01), single_scale if fixed else multiscale)
    return model, data(x, clean)


@reported("domain-error", step=0, trigger="always", says=("initiali[sz]|logits|log_softmax",), never=("padding",))
def weights_drawn_with_a_deviation_of_one(fixed=False):
    """Weights ten times too large drive the softmax to exact zeros, under a cross-entropy written with a log.

    https://github.com/tensorflow/tensorflow/issues/323
    """

    def cross_entropy(truth, p):
        return -ops.sum(truth * ops.log(p), -1)  # here

    def dense(units, activation):
        start = keras.initializers.TruncatedNormal(stddev=0.1 if fixed else 1.0)
        return layers.Dense(units, activation, kernel_initializer=start)

    x, _ = regression()
    model = stack((WIDTH,), dense(64, "relu"), dense(64, "relu"), dense(64, "relu"), dense(4, "softmax"))
    model.compile("adam", cross_entropy)
    return model, data(x, one_hot(x[:, :4].argmax(1), 4))


# Models that draw random numbers


@reported("domain-error", step=0, trigger="always", says=("tanh", "sigmoid"), never=("padding",))
def variational_decoder_that_ends_in_tanh(fixed=False):
    """The decoder's tanh gives negative pixels to a Bernoulli likelihood.

    https://github.com/pkmital/tensorflow_tutorials/issues/23
    """

    class Latent(Drawing, layers.Layer):
        def call(self, h):
            mean, log_variance = ops.split(h, 2, 1)
            self.add_loss(0.5 * ops.mean(mean**2 + ops.exp(log_variance) - log_variance - 1))
            return mean + ops.exp(log_variance / 2) * self.normal(ops.shape(mean))

    def bernoulli(pixel, p):
        on = pixel * ops.log(p + 1e-7)  # here
        off = (1 - pixel) * ops.log(1.000001 - p)
        return -ops.sum(on + off, -1)

    x = (regression()[0] > 0).astype("float32")
    decoder = [layers.Dense(12, "softplus"), layers.Dense(WIDTH, "sigmoid" if fixed else "tanh", name="pixels")]
    model = stack((WIDTH,), layers.Dense(12, "softplus"), layers.Dense(4), Latent(), *decoder)
    model.compile(keras.optimizers.Adam(0.03), bernoulli)
    return model, data(x, x, epochs=2)


@reported("domain-error", says=(r"\blog", "logits|clip|maximum|epsilon|floor"), never=("padding",))
def gan_with_logs_of_a_sure_discriminator(fixed=False):
    """The discriminator's sigmoid rounds to 0 or 1, and the losses take its log.

    https://github.com/AYLIEN/gan-intro/pull/10
    """

    def surprise(p):
        if fixed:
            p = ops.maximum(p, 1e-5)
        return -ops.mean(ops.log(p))  # here

    class Gan(Drawing, OwnStep, keras.Model):
        def __init__(self):
            super().__init__()
            self.maker = stack((2,), layers.Dense(8, "softplus"), layers.Dense(1))
            self.judge = stack((1,), layers.Dense(16, "relu"), layers.Dense(16, "relu"), layers.Dense(1, "sigmoid"))
            self.maker_optimizer = self.track(keras.optimizers.Adam(0.03), self.maker.trainable_weights)
            self.built = True

        def call(self, noise):
            return self.maker(noise)

        def parts(self):
            judge, maker = self.judge.trainable_weights, self.maker.trainable_weights
            return {"d_loss": (self.optimizer, judge), "g_loss": (self.maker_optimizer, maker)}

        def objectives(self, real):
            fooled = self.judge(self.maker(self.normal((ops.shape(real)[0], 2))))
            return {"d_loss": surprise(self.judge(real)) + surprise(1 - fooled), "g_loss": surprise(fooled)}

    model = Gan()
    model.compile(keras.optimizers.Adam(0.03))
    model.optimizer.build(model.judge.trainable_weights)
    centre = by_backend(tensorflow=20, jax=25, torch=20)  # at which that back end's draws lead to the fault
    return model, data(centre + 2.5 * regression()[0][:, :1], epochs=2)


@reported("domain-error", says=(r"\blog", "log_softmax|logits|clip|maximum|epsilon|floor"), never=("padding",))
def entropy_of_a_policy_that_is_sure(fixed=False):
    """The policy grows so sure that an action's probability is 0, and the entropy bonus takes its log.

    https://github.com/miyosuda/async_deep_reinforce/issues/1
    """

    class Actor(Drawing, OwnStep, keras.Sequential):
        def parts(self):
            return {"loss": (self.optimizer, self.trainable_weights)}

        def objectives(self, batch):
            state, payoffs = batch
            policy = self(state)
            if fixed:
                policy = ops.clip(policy, 1e-20, 1.0)
            log_policy = ops.log(policy)  # here
            taken = ops.one_hot(self.choose(log_policy), 3)
            advantage = ops.sum(taken * payoffs, 1) - ops.mean(payoffs, 1)
            entropy = -ops.sum(policy * log_policy, 1)
            return {"loss": -ops.mean(ops.sum(taken * log_policy, 1) * advantage + 0.01 * entropy)}

    x, _ = regression()
    model = Actor(
        [keras.Input((WIDTH,)), layers.Dense(32, "relu"), layers.Dense(32, "relu"), layers.Dense(3, "softmax")]
    )
    model.compile(keras.optimizers.Adam(0.03))
    return model, data(x, one_hot(x[:, :3].argmax(1), 3), epochs=2)


@reported(
    "domain-error",
    step=by_backend(tensorflow=64, jax=16, torch=9),
    rows=(),
    trigger="draw",
    says=("negative|below 0", "random|draw"),
    never=("padding",),
)
def random_contrast_leaves_negative_pixels(fixed=False):
    """Now and then a random contrast pushes float pixels below 0, which a root further on cannot take.

    The report names the negative pixels, and not the op that they broke.
    https://github.com/tensorflow/models/issues/10028
    """

    class Augment(Drawing, layers.Layer):
        def call(self, x):
            factor = ops.where(self.uniform() < 0.05, self.uniform(2, 5), 1.0)
            grey = ops.mean(x, (1, 2), keepdims=True)
            x = grey + factor * (x - grey)
            return ops.clip(x, 0, 1) if fixed else x

    def brighten(x):
        return ops.sqrt(x)  # here

    x = 0.05 + 0.9 * pictures(4, 3)
    model = stack((4, 4, 3), Augment(), layers.Lambda(brighten), layers.Conv2D(2, 1))
    model.compile(keras.optimizers.Adam(0.05), from_logits())
    return model, data(x, (x[..., 0] > 0.5).astype("int32"), epochs=2)


# Policies trained on stored episodes


@reported("singular-gradient", step=37, rows=(2,), trigger="batch", says=("divi|denominator",), never=("padding",))
def policy_ratio_of_two_densities(fixed=False):
    """A clipped action lies so far from the old policy's mean that its density, the ratio's denominator, is 0.

    https://github.com/MorvanZhou/Reinforcement-learning-with-tensorflow/issues/163
    """

    def density(action, mean, deviation):
        return ops.exp(-0.5 * ops.square((action - mean) / deviation)) / (2.5066 * deviation)

    def surrogate(episode, predicted):
        action, old_mean, old_deviation, advantage = ops.unstack(episode, 4, 1)
        new = density(action, predicted[:, 0], ops.softplus(predicted[:, 1]) + 0.5)
        old = density(action, old_mean, old_deviation)
        if fixed:
            old += 1e-5
        ratio = new / old  # here
        return -ops.minimum(ratio * advantage, ops.clip(ratio, 0.8, 1.2) * advantage)

    x, y = regression()
    action = np.random.default_rng(4).normal(size=len(x)).clip(-2, 2)
    episodes = np.stack([action, 0 * action, 1 + 0 * action, action * y[:, 0]], 1).astype("float32")
    episodes[at(37, 2)] = 2, 2.6, 0.02, 0.7
    return net(optimizer=keras.optimizers.Adam(0.01), loss=surrogate, outputs=2), data(x, episodes)


@reported(
    "runaway",
    step=by_backend(tensorflow=18, jax=41, torch=37),
    says=("label|target", "negative|below 0|-1"),
    never=("padding",),
)
def lost_games_as_negative_targets(fixed=False):
    """The moves of lost games have a target of -1, so the cross-entropy can fall without bound.

    https://github.com/maxpumperla/deep_learning_and_the_game_of_go/issues/90
    """

    def bounded(target, logits):
        return -ops.sum(target * ops.log(ops.clip(ops.softmax(logits), 1e-3, 1)), -1)

    x, _ = regression()
    moves = np.random.default_rng(4).integers(0, 4, len(x))
    reward = np.where(moves == x[:, :4].argmax(1), 1, -1).astype("float32")
    model = stack((WIDTH,), *[layers.Dense(32, "relu") for _ in range(3)], layers.Dense(4))
    model.compile(
        keras.optimizers.SGD(0.1), bounded if fixed else keras.losses.CategoricalCrossentropy(from_logits=True)
    )
    return model, data(x, one_hot(moves, 4) * reward[:, None], epochs=2)


# Data


@reported("runaway", "overflow", step=7, says=(r"\b(un|re)?scal(e|ing)|normali[sz]|standardi[sz]",))
def straight_line_through_unscaled_data(fixed=False):
    """Default SGD overshoots on a feature that runs into the hundreds.

    https://stats.stackexchange.com/questions/284189/simple-linear-regression-in-keras
    """
    x = np.random.default_rng(4).uniform(1, 200, (STEPS * ROWS, 1)).astype("float32")
    y = 75 - 0.1 * x
    if fixed:
        x, y = (x - x.mean()) / x.std(), (y - y.mean()) / y.std()
    model = stack((1,), layers.Dense(1))
    model.compile("sgd", "mse")
    return model, data(x, y)


@reported("bad-input", step=0, trigger="always", says=(r"(column|feature|index)\D{0,20}\b4\b",), never=("padding",))
def standardized_pixel_that_never_changes(fixed=False):
    """Standardizing divides a column that is always 0 by its deviation of 0.

    https://github.com/keras-team/keras/issues/2001
    """
    x, y = regression()
    x[:, 4] = 0
    x -= x.mean(0)
    if not fixed:
        with np.errstate(invalid="ignore"):
            x /= x.std(0)
    return net(optimizer="rmsprop"), data(x, y)


@reported("bad-input", step=44, rows=(6,), trigger="batch", says=(r'label|target|"y"',), never=("learning.rate=",))
def box_with_its_corners_swapped(fixed=False):
    """One annotation has its right edge left of its left edge, and the input pipeline takes the width's root.

    https://github.com/thtrieu/darkflow/issues/151
    """

    def encode(x, edges):
        left, right = ops.unstack(edges, 2, 1)
        return x, ops.stack([(left + right) / 2, ops.sqrt(right - left)], 1)

    x, y = regression()
    edges = np.concatenate([0.3 + 0.1 * y, 0.7 + 0.2 * y], 1)
    if not fixed:
        edges[at(44, 6)] = edges[at(44, 6), ::-1]
    model = net(optimizer=keras.optimizers.Adam(0.01), outputs=2)
    return model, {"x": pipeline((x, edges), ROWS, encode), "shuffle": False}


@reported("domain-error", step=52, rows=(7,), trigger="batch", says=("divi|denominator|0 ?/ ?0", "epsilon|maximum|1e-"))
def blank_picture_normalized_by_its_own_deviation(fixed=False):
    """A layer standardizes each picture by itself, and one picture is blank.

    https://github.com/vanvalenlab/deepcell-tf/pull/446
    """

    class WholeImage(layers.Layer):
        def call(self, x):
            deviation = ops.std(x, (1, 2), keepdims=True)
            if fixed:
                deviation += 1e-7
            return (x - ops.mean(x, (1, 2), keepdims=True)) / deviation  # here

    x = pictures(4)
    x[at(52, 7)] = 0
    model = stack((4, 4, 1), WholeImage(), layers.Conv2D(1, 1, activation="sigmoid"))
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy", jit_compile=True)
    return model, data(x, (x > 0.5).astype("float32"))


@reported("id-out-of-range", step=0, trigger="always", says=("label|target", "255"), never=("subtract 1",))
def two_class_masks_saved_as_pictures(fixed=False):
    """The masks mark the foreground with a grey level, not with class 1, which is NaN under XLA as on a GPU.

    https://github.com/shekkizh/FCN.tensorflow/issues/17
    """
    x = pictures(4)
    masks = (x[..., 0] > 0.6).astype("int32") * (1 if fixed else 255)
    model = stack((4, 4, 1), layers.Conv2D(4, 1, activation="tanh"), layers.Conv2D(2, 1))
    model.compile(keras.optimizers.Adam(0.02), from_logits(), jit_compile=True)
    return model, data(x, masks)


# Masks


@reported("overflow", step=18, rows=(1, 5), trigger="batch", says=(r'label|target|"y"', r"1(\.0*)?e\+?20"))
def huge_mask_value_in_the_targets(fixed=False):
    """Short sequences are filled up with 1e20, whose square overflows before the mask can weigh it by 0.

    https://github.com/keras-team/keras/issues/6825
    """
    filler = -99.0 if fixed else 1e20
    x = regression()[0].reshape(-1, WIDTH, 1)
    y = np.tanh(2 * x)
    for row, length in (1, 3), (5, 4):
        x[at(18, row), length:] = y[at(18, row), length:] = filler
    model = stack((WIDTH, 1), layers.Masking(filler), layers.Dense(4, "tanh"), layers.Dense(1))
    model.compile(keras.optimizers.Adam(0.02), "mse")
    return model, data(x, y)


@reported("low-precision", step=0, trigger="always", says=("float16", r"float32|1e\+?30|6550\d"))
def attention_penalty_too_large_for_float16(fixed=False):
    """The attention mask's 1e30 is infinite in float16, and NaN where it is multiplied by 0.

    https://github.com/huggingface/transformers/pull/6915
    """

    class Attention(layers.Layer):
        def call(self, h, tokens):
            scores = h @ ops.swapaxes(h, 1, 2)
            if fixed:
                scores = ops.cast(scores, "float32")
            visible = ops.cast(tokens > 0, scores.dtype)[:, None]
            scores = scores - 1e30 * (1 - visible)  # here
            return ops.cast(ops.softmax(scores), h.dtype) @ h

    keras.config.set_dtype_policy("mixed_float16")
    x = ids(20)
    x[::3, 3:] = 0
    tokens = keras.Input((5,), dtype="int32")
    h = layers.Embedding(20, 8)(tokens)
    model = keras.Model(tokens, layers.Dense(3, dtype="float32")(h + Attention()(h, tokens)))
    model.compile(keras.optimizers.Adam(0.01), from_logits())
    return model, data(x, x % 3)


# Initial state and settings


@reported("bad-state", step=0, says=("bias", "classes"), never=("learning.rate=",))
def output_bias_from_a_class_never_counted(fixed=False):
    """The output's bias starts from the log of class counts, and the sample that was counted lacks a class.

    https://github.com/perslev/MultiPlanarUNet/issues/24
    """
    x, _ = regression()
    labels = np.digitize(x[:, 0], [0, 1.5])
    model = stack((WIDTH,), layers.Dense(12, "relu"), layers.Dense(3, "softmax", name="classes"))
    if not fixed:
        with np.errstate(divide="ignore", invalid="ignore"):
            prior = np.log(np.bincount(labels[-6:], minlength=3) / 6)
            model.layers[-1].bias.assign(prior / np.linalg.norm(prior))
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    return model, data(x, labels)


@reported("domain-error", step=0, trigger="always", says=("optimizer|update", "divi|denominator"), never=("padding",))
def weight_decay_spread_over_zero_steps(fixed=False):
    """An optimizer divides its weight decay by the root of the run's length, which was left at 0.

    https://github.com/OverLordGoldDragon/keras-adamw/pull/2
    """

    class Decaying(keras.optimizers.SGD):
        def __init__(self, total_steps=0, **options):
            super().__init__(**options)
            self.total_steps = total_steps

        def update_step(self, gradient, variable, learning_rate):
            super().update_step(gradient, variable, learning_rate)
            decay = 0.01 * variable / ops.sqrt(float(self.total_steps))  # here
            self.assign_sub(variable, decay)

    return net(optimizer=Decaying(STEPS if fixed else 0, momentum=0.9)), data(*regression())
