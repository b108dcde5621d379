"""The kinds of op that the diagnosis knows. A back end gives each of its ops one of these, or a name of its own."""


def _set(names: str) -> frozenset:
    return frozenset(names.split())


SELECTS = _set("select select_rows")  # the condition comes first; that of select_rows may pick whole rows
DIVISIONS = _set("division floor_div floor_mod mod truncate_div truncate_mod xdivy div_no_nan reciprocal addcdiv")
SPREADS = _set("std var std_mean var_mean")
SOFTMAXES = _set("softmax log_softmax softmax_cross_entropy_with_logits sparse_softmax_cross_entropy_with_logits")
INVERSE_TRIG = _set("acos asin atanh")
MATRIX = _set("cholesky matrix_inverse matrix_solve matrix_triangular_solve log_matrix_determinant")

# Undefined somewhere among the finite numbers.
PARTIAL = (
    INVERSE_TRIG
    | MATRIX
    | _set(
        "log log1p sqrt rsqrt acosh lgamma digamma xlogy xlog1py erfinv ndtri igamma igammac betainc "
        "matrix_square_root ctc_loss logit"
    )
)

# The operands of these are described in a report, even when only their gradient fails.
RISKY = (
    PARTIAL | DIVISIONS | SPREADS | _set("pow exp expm1 atan2 angle euclidean_norm cumprod prod svd self_adjoint_eig")
)

# Each value of the output depends on the values at the same place in the inputs.
ELEMENTWISE = (
    SELECTS
    | DIVISIONS
    | INVERSE_TRIG
    | _set(
        "addition subtraction multiplication mul_no_nan pow maximum minimum squared_difference xlogy xlog1py atan2 "
        "clip_by_value neg abs square sqrt rsqrt exp expm1 log log1p sin cos tan sinh cosh tanh acosh sigmoid softplus "
        "relu leaky_relu elu selu lgamma digamma logit cast identity broadcast_to complex real imag conj "
        "angle complex_abs"
    )
)

RESHAPES = _set("reshape identity")  # the same values in the same order
READ, ASSIGN, UPDATE = "read", "assign", "update"  # of a variable; an update adds to the old value
SHAPE = "shape"  # uses only the shape of its input
PARSES = _set("parse_example decode_csv decode_raw string_to_number")
NORMALIZATION = "normalization"  # as one op
MEAN_OVER_LABELS = "nll_loss"  # picks each label's value, and divides their sum by that of their weights
CALL = "call"  # of a compiled function, which a trace cannot see into
IS_FINITE = "is_finite"  # in the update, this is how loss scaling tests the gradients

# These compute a layer's output from its weights.
WEIGHTED = _set("matmul einsum bias_add conv conv2d conv3d depthwise_conv2d_native conv2d_backprop_input")
ACTIVATIONS = _set("relu relu6 leaky_relu elu selu sigmoid tanh softmax softplus softsign exp")
SLICES = _set("slice strided_slice split unpack")


def is_draw(kind: str) -> bool:
    return bool(
        {"random", "rand", "randn", "randint", "normal", "uniform", "bernoulli", "multinomial"} & set(kind.split("_"))
    )
