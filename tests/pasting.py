"""Applies the `fix:` line of a report to a run of faults.py or public_reports.py, as its author would."""

import ast
import contextlib
import functools
import inspect
import pathlib
import re
import runpy
from unittest import mock

import keras
import numpy as np

import tfnan
from tests import faults


def assert_that_the_fix_trains(build, report):
    """To the end of the run, with no guard unless the fix is one. A way around is not held to that."""
    fix = re.search(r"(?m)^fix: (.*)", str(report))
    if not fix:
        return
    with contextlib.ExitStack() as stack:
        model, arguments = _pasted(build, fix[1], report.origin, stack)
        losses = model.fit(verbose=0, **arguments).history
    assert all(np.isfinite(values).all() for name, values in losses.items() if name in ("loss", "val_loss"))
    assert all(np.isfinite(weight.numpy().astype("float32")).all() for weight in model.trainable_weights)


def _pasted(build, fix, origin, stack):
    names = {"keras": keras, "tfnan": tfnan}
    if fix.startswith("tfnan."):
        model, arguments = faults.fresh(build)
        return model, {**arguments, "callbacks": [*arguments.get("callbacks", ()), eval(fix, names)]}
    if re.match(r"[xy] = \([xy] - ", fix):
        model, arguments = faults.fresh(build)
        exec(fix, {}, arguments)
        return model, arguments
    if fix.startswith("learning_rate *="):  # whatever gives the rate, a schedule or a callback
        model, arguments = faults.fresh(build)
        update, factor = model.optimizer._backend_update_step, float(fix.split()[2])
        model.optimizer._backend_update_step = lambda gradients, weights, rate: update(
            gradients, weights, factor * rate
        )
        return model, arguments
    if fix.startswith("keras.optimizers."):
        compile_ = keras.Model.compile
        replaced = lambda model, optimizer, *rest, **more: compile_(model, eval(fix, names), *rest, **more)  # noqa: E731
        stack.enter_context(mock.patch.object(keras.Model, "compile", replaced))
    elif fix.startswith("keras.mixed_precision."):
        stack.enter_context(mock.patch("keras.config.set_dtype_policy", lambda _: exec(fix, names)))
    elif re.fullmatch(r'[\w.]+\(.*name="\w+"\)', fix):
        stack.enter_context(_replacing_layers(fix))
    else:
        source = pathlib.Path(origin.file).read_text().splitlines()
        source[origin.line - 1] = source[origin.line - 1].replace(origin.source, fix)
        pathlib.Path("mended.py").write_text("\n".join(source))
        build = runpy.run_path(str(pathlib.Path("mended.py").resolve()), run_name=build.__module__)[build.__name__]
    return faults.fresh(build)


@contextlib.contextmanager
def _replacing_layers(fix):
    """A layer that the fix names is made with the fix's arguments; `...` stands for those that it had."""
    calls = [each.value for each in ast.parse(fix).body]
    given = [{each.arg: ast.literal_eval(each.value) for each in call.keywords} for call in calls]
    wanted, kinds = {each["name"]: each for each in given}, {ast.unparse(each.func).split(".")[-1] for each in calls}
    create = keras.layers.Layer.__new__

    def new(kind, *args, **kwargs):
        if kind.__name__ in kinds:
            kinds.remove(kind.__name__)
            stack.enter_context(mock.patch.object(kind, "__init__", functools.partialmethod(init, kind.__init__)))
        return create(kind, *args, **kwargs)

    def init(layer, own, *args, **kwargs):
        own(layer, *args, **kwargs)
        if layer.name in wanted:
            had = inspect.signature(own).bind(layer, *args, **kwargs).arguments
            own(layer, **{key: had.get(key) if each is ... else each for key, each in wanted.pop(layer.name).items()})

    with contextlib.ExitStack() as stack, mock.patch.object(keras.layers.Layer, "__new__", new):
        yield
    assert not wanted
