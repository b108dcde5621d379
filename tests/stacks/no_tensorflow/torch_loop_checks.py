"""`tfnan.guard` around plain PyTorch steps."""

import contextlib
import dataclasses
import random
import shutil
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import tfnan
from tfnan.backends.torch import torch_internals

pytestmark = pytest.mark.usefixtures("no_guard_fault")
STEPS, DEVICE = 24, "cuda" if torch.cuda.is_available() else "cpu"


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def radius(h):
    return torch.sqrt(h.square().sum(-1, keepdim=True))


def data(steps=STEPS):
    x = torch.randn(steps, 8, 4, generator=torch.Generator().manual_seed(3)).to(DEVICE)
    return x, x.mean(-1, keepdim=True)


def loop(*inside, optimizer=torch.optim.Adam, every=1, scale=None, **settings):
    torch.manual_seed(0)
    inside = inside or (nn.BatchNorm1d(6), nn.Dropout(0.3), nn.ReLU(inplace=True))
    model = nn.Sequential(nn.Linear(4, 6, bias=False), *inside, nn.LazyLinear(1)).to(DEVICE)
    model(torch.ones(2, 4, device=DEVICE))
    optimizer = optimizer(model.parameters(), **{"lr": 0.01, **settings})
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.9)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=scale or 1, enabled=bool(scale))
    calls = 0

    def step(x, y):
        nonlocal calls
        with torch.autocast(DEVICE, torch.float16, enabled=bool(scale)):
            loss = functional.mse_loss(model(x).float(), y)
        scaler.scale(loss).backward()
        calls += 1
        if calls % every == 0:
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
            optimizer.zero_grad()
        return loss.item()

    return step, [model, optimizer, scheduler, scaler]


def train(step, state, *columns, between=lambda: None, **options):
    with tfnan.guard(step, state, **options) if options else contextlib.nullcontext(step) as guarded:
        for batch in zip(*columns):
            guarded(*batch)
            between()
    return guarded


def report_of(step, state, *columns):
    (report,) = train(step, state, *columns, on_divergence="stop").reports
    print(report)
    assert all(each.isfinite().all() for each in state[0].parameters())
    return report


def verified(report):
    return {each.kind: each for each in report.remedies if each.verified}


def assert_same(one, other):
    torch.testing.assert_close(one[0].state_dict(), other[0].state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fused": True},
        {"foreach": True},
        {"every": 3},
        {"every": 2, "scale": 2.0**16},
        {"optimizer": torch.optim.SGD, "momentum": 0.9, "dampening": 0.5},
        {"optimizer": torch.optim.NAdam},
    ],
    ids=str,
)
def test_recovery_equals_a_run_without_the_bad_batches(settings):
    x, y = data()
    good = [step for step in range(STEPS) if step not in (0, 10, 23)]
    clean, recovered = loop(**settings), loop(**settings)
    torch.manual_seed(1)
    train(*clean, x[good], y[good])
    x[[0, 10, 23], 5, 1] = torch.nan
    torch.manual_seed(1)
    guarded = train(*recovered, x, y, on_divergence="recover", snapshot_every=7)
    assert [(each.cause, each.step, each.rows) for each in guarded.reports] == [
        ("bad-input", step, (5,)) for step in (0, 10, 23)
    ]
    assert_same(recovered[1], clean[1])


def in_a_view(h):
    out = h.new_zeros(len(h), 3)
    out[:, 1:2] = radius(h)
    return out.mul_(2)


@pytest.mark.parametrize(
    "function, settings",
    [
        (radius, {"fused": True}),
        (radius, {"every": 4}),
        (in_a_view, {"foreach": True}),
        (lambda h: checkpoint(radius, h, use_reentrant=False), {}),
        (lambda h: checkpoint(radius, h, use_reentrant=True), {}),
    ],
)
def test_a_singular_gradient_is_traced_to_its_line(function, settings):
    x, y = data()
    x[13, 2] = 0
    report = report_of(*loop(Apply(function), **settings), x, y)
    assert (report.cause, report.step, report.rows, report.origin.layer) == ("singular-gradient", 13, (2,), "1")
    assert (report.origin.phase, report.origin.line) == ("backward", radius.__code__.co_firstlineno + 1)
    assert "guard-op" in verified(report)


def test_a_value_written_through_a_view_is_followed():
    def scatter(h):
        out = torch.ones_like(h)
        out[:, 0] = torch.log(h[:, 0].abs())
        return out

    x, y = data()
    x[9, 4] = 0
    report = report_of(*loop(Apply(scatter)), x, y)
    assert (report.cause, report.rows, report.origin.op) == ("domain-error", (4,), "log")
    assert "guard-op" in verified(report)


def test_a_compiled_model_is_unchanged_and_its_fault_is_traced():
    x, y = data()
    plain, guarded, failing = [loop(Apply(radius)) for _ in "abc"]
    for _, state in plain, guarded, failing:
        state[0].compile(backend="inductor" if shutil.which("g++") else "aot_eager")
    train(*plain, x, y)
    train(*guarded, x, y, on_divergence="raise")
    assert_same(guarded[1], plain[1])
    x[13, 2] = 0
    report = report_of(*failing, x, y)
    assert (report.cause, report.step, report.rows, report.origin.op) == ("singular-gradient", 13, (2,), "sqrt")


def test_the_collapse_of_a_loss_scale():
    x, y = data(120)
    x[10:, 0] = 0
    report = report_of(*loop(Apply(radius), scale=64.0), x, y)
    assert (report.cause, report.origin.op) == ("loss-scale-collapse", "sqrt")


def test_a_runaway_goes_on_at_a_lower_rate():
    step, state = loop(nn.Linear(6, 6), optimizer=torch.optim.SGD, lr=3.0)
    reports = train(step, state, *data(80), on_divergence="recover").reports
    assert reports[0].cause == "runaway" and "lr *=" in verified(reports[0])["lower-lr"].fix
    assert all(each.isfinite().all() for each in state[0].parameters())


def tagger():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(20, 4), nn.Linear(4, 5)).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters())

    def step(batch):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(batch.tokens.to(DEVICE)).flatten(0, 1), batch.tags.flatten().to(DEVICE))
        loss.backward()
        optimizer.step()
        return {"loss": loss}

    return step, [model, optimizer]


@dataclasses.dataclass
class Tagged:
    tokens: torch.Tensor
    tags: torch.Tensor


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
@pytest.mark.parametrize("feature, bad", [("tokens", 20), ("tokens", -1), ("tags", 7)])
def test_an_id_out_of_range(feature, bad, as_on_a_gpu):
    step, state = tagger()
    batches = [Tagged(torch.randint(20, (8, 3)), torch.randint(5, (8, 3))) for _ in range(20)]
    batches[2].tags[0] = -100
    getattr(batches[11], feature)[6, 1] = bad
    guarded = tfnan.guard(step, state)
    guarded._run.on_accelerator = guarded._run.id_check.replaces = as_on_a_gpu or DEVICE != "cpu"
    with pytest.raises(tfnan.DivergenceError) as raised, guarded:
        for batch in batches:
            guarded(batch)  # on a GPU the bad id is not refused, and the step is read some steps later
    report = raised.value.report
    assert (report.cause, report.step, report.rows) == ("id-out-of-range", 11, (6,))
    assert f"{bad} in" in report.message and feature in report.message


def test_what_the_loop_does_between_steps_is_replayed():
    def state_after(steps, **options):
        step, state = loop()
        random.seed(0), np.random.seed(0)
        x, y = data()
        x[20, 1] = torch.nan

        def noisy(x, y):
            return step(x + np.random.normal() * random.random(), y)

        def between():
            torch.rand(3, device=DEVICE)
            with torch.no_grad():
                state[0][0].weight.clamp_(-0.3, 0.3)

        with pytest.raises(tfnan.DivergenceError) if options else contextlib.nullcontext():
            train(noisy, state, x[:steps], y[:steps], between=between, **options)
        return state

    assert_same(state_after(21, on_divergence="raise"), state_after(20))


@pytest.mark.parametrize("settings", [{}, {"every": 3}, {"scale": 2.0**10}], ids=str)
@pytest.mark.parametrize("edit", ["nothing", "a weight", "a rate", "a generator"])
def test_a_late_fault_leaves_the_state_of_the_step_before(edit, settings):
    def state_after(steps, **options):
        step, state = loop(nn.BatchNorm1d(6), nn.Dropout(0.3), **settings)
        x, y = data(291)
        x[290, 1] = torch.nan
        done = []

        def between():
            done.append(None)
            if len(done) == 283 and edit == "a weight":
                state[0][0].weight.detach().mul_(0.5)
            if len(done) == 283 and edit == "a rate":
                state[1].param_groups[0]["lr"] = 0.02
            if len(done) == 283 and edit == "a generator":
                torch.rand(3)

        with pytest.raises(tfnan.DivergenceError, match="step 290") if options else contextlib.nullcontext():
            train(step, state, x[:steps], y[:steps], between=between, **options)
        assert len(done) == 290 or DEVICE != "cpu"
        return state, torch.get_rng_state()

    (guarded, draws), (plain, plain_draws) = state_after(291, on_divergence="raise"), state_after(290)
    assert_same(guarded, plain)
    assert torch.equal(draws, plain_draws)


def test_a_step_does_not_hold_the_gradients_of_the_last():
    model, earlier = nn.Linear(4, 1).to(DEVICE), []

    def step(x, y):
        model.zero_grad()
        assert all(each() is None for each in earlier)
        loss = functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        earlier.append(weakref.ref(model.weight.grad))
        return loss

    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    assert train(step, [model, optimizer], *data(70), on_divergence="raise").reports == []


def test_a_save_is_checked_first_even_in_eval_mode(tmp_path):
    x, y = data()
    x[-1, 2] = 0
    step, state = loop(Apply(radius))
    guarded = tfnan.guard(step, state)
    for batch in zip(x, y):
        guarded(*batch)
    state[0].eval()
    with pytest.raises(tfnan.DivergenceError, match="singular-gradient"), torch.inference_mode():
        torch.save(state[0].state_dict(), tmp_path / "model.pt")
    assert not (tmp_path / "model.pt").exists()


def test_frozen_weights_are_not_copied_until_they_thaw():
    wide = nn.Sequential(nn.Linear(6, 80), nn.Linear(80, 80).requires_grad_(False))
    step, state = loop(wide)
    x, y = data()
    x[20, 3] = torch.inf
    with tfnan.guard(step, state, on_divergence="stop") as guarded:
        for at, batch in enumerate(zip(x, y)):
            assert len(guarded._run.frozen) == (at <= 12)
            wide.requires_grad_(True) if at == 12 else None
            guarded(*batch)
    assert [(each.cause, each.step) for each in guarded.reports] == [("bad-input", 20)]


def test_a_check_of_pytorchs_own_leads_back_to_the_op():
    def normal(h):
        return torch.distributions.Normal(torch.log(h.abs()) * 0, 1.0).mean + h

    x, y = data()
    x[6, 7] = 0
    report = report_of(*loop(Apply(normal)), x, y)
    assert (report.cause, report.step, report.origin.op) == ("domain-error", 6, "log")


def test_the_users_own_error_comes_through():
    step, state = loop()
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        train(step, state, torch.ones(2, 8, 5).to(DEVICE), torch.ones(2, 8, 1), on_divergence="recover")


def test_an_incident_replays_in_a_new_model():
    x, y = data()
    x[13, 2] = 0
    report_of(*loop(Apply(radius)), x, y)
    assert not tfnan.replay("tfnan-incidents", *loop(Apply(radius))).sound
    step, state = loop(Apply(lambda h: torch.sqrt(h.square().sum(-1, keepdim=True) + 1e-9)))
    assert tfnan.replay("tfnan-incidents", step, state).sound
    assert {int(each["step"]) for each in state[1].state.values()} == {14}


def test_nothing_but_pytorch_is_imported():
    code = (
        "import sys, torch, tfnan; model = torch.nn.Linear(1, 1); tfnan.guard(lambda: 1.0, [model])(); "
        "assert not {'keras', 'jax', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_private_names_of_pytorch():
    scaler = torch.amp.GradScaler("cpu", init_scale=4.0)
    scaler.scale(torch.ones(()))
    assert [int(vars(scaler)[key]) for key in (torch_internals.SCALE, torch_internals.GROWTH_TRACKER)] == [4, 0]
    optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))])
    inner = [torch.optim.lr_scheduler.StepLR(optimizer, 1)]
    assert list(getattr(torch.optim.lr_scheduler.ChainedScheduler(inner), torch_internals.SCHEDULERS)) == inner
    assert torch_internals.count_stored(torch.eye(3).to_sparse()) == 3
    assert torch_internals.original_of(torch.compile(radius)) is radius
    assert torch_internals.is_compiled(torch.compile(nn.Linear(1, 1))) and not torch_internals.is_compiled(nn.ReLU())
    assert torch_internals.norms([-torch.ones(3)])[0] == 3 and not torch_internals.is_disturbed()


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_feature_is_read_and_stored(layout):
    def sparse_loop():
        model = nn.Linear(4, 1).to(DEVICE)
        optimizer = torch.optim.Adam(model.parameters())

        def step(x, y):
            assert x.layout is layout
            optimizer.zero_grad()
            loss = functional.mse_loss(torch.sparse.mm(x, model.weight.T), y)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step, [model, optimizer]

    x, y = data()
    x[x.abs() < 1], x[7, 3, 2] = 0, torch.nan
    report = report_of(*sparse_loop(), [each.to_sparse(layout=layout) for each in x], y)
    assert (report.cause, report.step, report.rows) == ("bad-input", 7, (3,))
    assert not tfnan.replay("tfnan-incidents", *sparse_loop()).sound


def test_a_nan_in_an_object_that_cannot_be_read_is_not_blamed_on_a_weight():
    class Batch:
        def __init__(self, *parts):
            self.parts = parts

    (step, state), (x, y) = loop(nn.Tanh()), data()
    x[7, 3, 2] = torch.nan
    report = report_of(lambda batch: step(*batch.parts), state, list(map(Batch, x, y)))
    assert report.step == 7 and not report.origin.confirmed and "dict or dataclass" in report.help
    assert "cannot look into the step's Batch" in str(report) and "comes from" not in str(report)


class Root(torch.autograd.Function):
    @staticmethod
    def forward(context, h):
        context.root = h.abs().sqrt()
        return context.root.clone()

    @staticmethod
    def backward(context, upstream):
        return upstream / (2 * context.root)


FIRST_IS_INFINITE = 1 / torch.arange(6.0, device=DEVICE)


def labels_of(h):
    """All are ignored in a batch that is all zeros."""
    return torch.full((len(h),), 1 if h.any() else -100, device=DEVICE)


@pytest.mark.parametrize(
    "term, claim",
    [
        (lambda h: functional.cross_entropy(h, labels_of(h)), "mean over no labels: every one is the ignore_index"),
        (lambda h: functional.cross_entropy(h, labels_of(h).clamp(0), FIRST_IS_INFINITE), "weight of Inf"),
        (lambda h: h[: 8 if h.any() else 1, 0].std(), "std of too few values"),
        (lambda h: functional.kl_div(h, (h != 0).float() - 0.5, reduction="sum"), "takes the log of -0.5"),
        (lambda h: torch.log10(h.square().mean()), "log of 0"),
        (lambda h: torch.logit(h.sigmoid().round().mean()), "logit is undefined for 0"),
        (lambda h: functional.layer_norm(h, [6], eps=0), "a normalization divides by a deviation"),
        (lambda h: Root.apply(h).mean(), "division by zero, in a gradient that is written by hand"),
    ],
)
def test_a_fault_inside_one_of_pytorchs_ops_is_named(term, claim):
    x, y = data()
    x[13] = 0
    report = report_of(*loop(Apply(lambda h: h + term(h))), x, y)
    assert report.step == 13 and claim in report.message


@pytest.mark.parametrize("settings", [{"foreach": False}, {"foreach": True}, {"fused": True}])
def test_an_epsilon_of_zero_is_found_in_the_optimizer(settings):
    x, y = data()
    x[..., 2] = 0
    report = report_of(*loop(nn.Tanh(), eps=0, **settings), x, y)
    assert (report.origin.phase, report.origin.variable) == ("update", "0.weight") and "epsilon" in report.help
    assert settings.get("fused") or "division of 0 by 0, in the optimizer" in report.message


def test_classes_are_not_said_to_start_at_one_where_an_earlier_batch_had_a_zero():
    model = nn.Linear(4, 3).to(DEVICE)
    labels = torch.ones(STEPS, 8, dtype=torch.int64, device=DEVICE)
    labels[2, 0], labels[9, 4] = 0, 3
    report = report_of(lambda x, y: functional.cross_entropy(model(x), y), [model], data()[0], labels)
    assert (report.cause, report.step) == ("id-out-of-range", 9) and "one class more" in report.help
