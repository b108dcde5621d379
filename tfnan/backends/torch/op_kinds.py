"""PyTorch's ops as the kinds that the diagnosis knows."""

import functools

from tfnan.diagnosis.trace import kinds

_KINDS = {
    "addition": "add",
    "subtraction": "sub rsub",
    "multiplication": "mul",
    "division": "div",
    "floor_div": "floor_divide",
    "mod": "fmod remainder",
    "matmul": "mm addmm bmm baddbmm mv",
    "select": "where masked_fill",
    "slice": "select split split_with_sizes unbind",
    "gather": "embedding index index_select",
    "concat": "cat stack",
    "transpose": "t permute",
    "conv": "convolution",
    "equal": "eq",
    "not_equal": "ne",
    "greater": "gt ge",
    "less": "lt le",
    "random": "rand randn rand_like randn_like randint randperm bernoulli normal uniform exponential multinomial",
    "cast": "_to_copy copy",
    "identity": "clone lift_fresh lift_fresh_copy",
    "reshape": "view _unsafe_view squeeze unsqueeze",
    "broadcast_to": "expand",
    "clip_by_value": "clamp",
    "maximum": "clamp_min",
    "minimum": "clamp_max",
    "log": "log2 log10",
    kinds.NORMALIZATION: "native_layer_norm native_group_norm native_batch_norm _weight_norm_interface",
    "softmax": "_softmax",
    "log_softmax": "_log_softmax",
    "euclidean_norm": "linalg_vector_norm norm",
    "cholesky": "linalg_cholesky_ex",
    "matrix_inverse": "linalg_inv_ex",
    "matrix_solve": "_linalg_solve_ex",
    "log_matrix_determinant": "_linalg_slogdet",
    "svd": "_linalg_svd",
    "self_adjoint_eig": "_linalg_eigh",
    "ctc_loss": "_ctc_loss _cudnn_ctc_loss",
    kinds.MEAN_OVER_LABELS: "nll_loss_forward nll_loss2d_forward",
    kinds.SHAPE: "empty_like zeros_like ones_like full_like new_empty new_zeros new_ones new_full",
}

WITH_SCALAR_OPERANDS = frozenset(("addition", "subtraction", "multiplication", "division", "floor_div", "mod", "pow"))
OVERWRITES = frozenset(("copy", "fill", "zero", "bernoulli", "normal", "uniform", "random", "exponential"))
BATCH_NORMS = frozenset(("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"))  # their schemas omit writes
FOR_EACH = "_foreach_"  # begins the name of an op on lists of tensors
LOSS_SCALE_TEST = "_amp_foreach_non_finite_check_and_unscale"


@functools.lru_cache(maxsize=None)
def kind_of(name: str) -> str:
    return next((kind for kind, names in _KINDS.items() if name in names.split()), name.lstrip("_"))


def is_uninitialized(name: str) -> bool:
    return "empty" in name.split("_")


def computes_on_draws(name: str) -> bool:
    """Whether an op that draws random numbers also computes with its inputs, so that a rerun must run it."""
    return any(word in name for word in ("dropout", "attention", "rnn", "lstm", "rrelu"))
