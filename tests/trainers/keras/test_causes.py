import json

import numpy as np
import pytest

import tfnan
from tests import faults, pasting
from tfnan.report.incident import find_incidents

pytestmark = pytest.mark.usefixtures("no_guard_fault")


def fit(build, *guards):
    model, arguments = faults.fresh(build)
    callbacks = [*guards, *arguments.pop("callbacks", ())]
    return model, lambda: model.fit(verbose=0, callbacks=callbacks, **arguments)


@pytest.mark.parametrize("fault", faults.FAULTS, ids=lambda fault: fault.build.__name__)
def test_fault_is_diagnosed(fault):
    model, train = fit(fault.build, tfnan.NanGuard())
    with pytest.raises(tfnan.DivergenceError) as raised:
        train()
    report = raised.value.report
    print(report)
    origin = report.origin
    found = {
        "cause": report.cause,
        "mode": report.mode,
        "step": report.step,
        "rows": report.rows,
        "phase": origin.phase,
        "layer": (origin.layer or "").split("/")[-1],
        "line": origin.line if origin.file == faults.__file__ else None,
    }
    expected = {key: getattr(fault, key) for key in found if getattr(fault, key) is not None}
    assert {key: found[key] for key in expected} == expected
    assert fault.remedy in [None, *(remedy.kind for remedy in report.remedies if remedy.verified)]
    assert [remedy for remedy in report.remedies if "the trial raised" in remedy.summary] == []
    if fault.cause != "bad-state" or fault.step:
        assert all(np.isfinite(weight.numpy().astype("float32")).all() for weight in model.trainable_weights)
    assert len(str(report).splitlines()) <= 28
    assert [tfnan.load_incident(path).report.cause for path in find_incidents("tfnan-incidents")] == [fault.cause]
    json.dumps(report.to_dict(), allow_nan=False)
    pasting.assert_that_the_fix_trains(fault.build, report)


def test_a_nan_label_is_said_to_become_a_class():
    with pytest.raises(tfnan.DivergenceError, match="cast to an integer") as raised:
        fit(faults.nan_as_a_sparse_label, tfnan.NanGuard())[1]()
    assert "fill it in" in raised.value.report.help
    assert {each.kind for each in raised.value.report.remedies} == {"drop-rows", "skip-batch"}


def test_second_fit_goes_on_with_the_same_random_numbers():
    outcomes = []
    for guards in ([tfnan.NanGuard()], []):
        model, train = fit(faults.stateful_noise_in_a_fused_loop_over_data_of_unknown_length, *guards)
        outcomes.append((train().history, train().history, model.get_weights()))
    np.testing.assert_equal(*outcomes)


@pytest.mark.parametrize("build", faults.HEALTHY, ids=lambda build: build.__name__)
def test_healthy_run_is_the_same_to_the_bit(build):
    outcomes = []
    for guards in ([tfnan.NanGuard(snapshot_every=7)], []):
        model, train = fit(build, *guards)
        history = train().history
        outcomes.append((history, [variable.numpy() for variable in (*model.variables, *model.optimizer.variables)]))
    np.testing.assert_equal(*outcomes)
    assert find_incidents("tfnan-incidents") == []
