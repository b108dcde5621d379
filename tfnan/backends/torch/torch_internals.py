"""The private names of PyTorch that tfnan needs."""

import contextlib
import functools
import sys
from typing import Any, Callable, ContextManager, Dict, List, Optional, Sequence, Tuple

import torch
from torch.utils import _python_dispatch, _pytree

DispatchMode = _python_dispatch.TorchDispatchMode
without_modes = _python_dispatch._disable_current_modes
flatten, unflatten = _pytree.tree_flatten, _pytree.tree_unflatten
VERSION = "_version"  # it goes up with each write in place, unless that goes through `.data`

BACKWARD_FRAME, MODULE_FRAME = "_engine_run_backward", "_call_impl"
SCALE, GROWTH_TRACKER, SCHEDULERS = "_scale", "_growth_tracker", "_schedulers"


def homes_of_tensors(module: Any) -> Tuple[Dict[str, Any], Dict[str, Any]]:
    """The dicts of a module's own parameters and buffers."""
    return module._parameters, module._buffers


def forget_unfinished_update(scaler: Any) -> None:
    """A step that raised may have left the scaler between `unscale_()` and `update()`."""
    scaler._per_optimizer_states.clear()


def newest_node() -> int:
    """The number of the autograd node that was made last. An op's node is made before the op is dispatched."""
    return torch.autograd._get_sequence_nr() - 1


def running_node() -> Optional[int]:
    node = torch._C._current_autograd_node()
    return None if node is None else node._sequence_nr()


@functools.lru_cache(maxsize=None)
def arguments_of(op: Any) -> List[Tuple[str, bool, bool]]:
    """For each argument its name, whether the op writes to it, and whether it only receives a result."""
    return [
        (each.name, bool(each.alias_info and each.alias_info.is_write), each.is_out) for each in op._schema.arguments
    ]


def norms(tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    """In one kernel for each dtype, on an accelerator."""
    return torch._foreach_norm(tensors, 1)


def uncompiled() -> ContextManager[Any]:
    """Has compiled functions run as Python, without importing the compiler where nothing uses it."""
    can_switch = "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance")
    return torch.compiler.set_stance("force_eager") if can_switch else contextlib.nullcontext()


def original_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """What was given to `torch.compile`, or `function` itself."""
    return getattr(function, "_torchdynamo_orig_callable", function)


def keras_global_seed() -> Any:
    """The SeedGenerator behind Keras's draws without a seed, once one of them has made it."""
    state = sys.modules.get("keras.src.backend.common.global_state")
    return state and state.get_global_attribute("global_seed_generator")


def home_of_keras_one_hot() -> Any:
    """The module through which Keras's ops and layers call `one_hot`, if Keras runs on PyTorch."""
    homes = (sys.modules.get(f"keras.src.backend.torch.{name}") for name in ("ops.nn", "nn"))
    return next((each for each in homes if hasattr(each, "one_hot")), None)


def is_mapped(tensor: torch.Tensor) -> bool:
    """Whether it stands for a slice of another, as within `vmap`."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def is_compiled(thing: Any) -> bool:
    """Whether `torch.compile` has taken this module, or one inside it."""
    modules = thing.modules() if isinstance(thing, torch.nn.Module) else ()
    return any(hasattr(each, "_orig_mod") or getattr(each, "_compiled_call_impl", None) for each in modules)


def is_disturbed() -> bool:
    """Whether this thread is within a backward pass, a dispatch mode or autocast."""
    return running_node() is not None or torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_any_autocast_enabled()


def count_stored(sparse: torch.Tensor) -> int:
    return sparse._nnz()
