"""The cases of the fault suite and the public reports that do not run on JAX or on PyTorch, each with its reason."""

import os
import shutil

import keras
import pytest

from tests.portable import BACKEND

ON_NEITHER = {
    "bare_gather_in_a_nested_function": "it is about tf.function; bare_take_from_a_weight is its twin",
    "label_picked_by_coordinates_under_xla": "it is about tf.gather_nd; label_taken_along_an_axis is its twin",
    "label_past_a_sampled_softmax": "it is about tf.nn.sampled_softmax_loss",
    "check_numerics_in_the_model": "it is about tf.debugging.check_numerics",
    "multiscale_ssim_of_an_inverted_picture": "it is about tf.image.ssim_multiscale",
    "stray_in_a_ragged_row": "only TensorFlow has ragged tensors",
    "nan_in_a_dict_beside_strings": "only TensorFlow has strings",
    "hashed_ids": "Keras's Hashing needs TensorFlow",
    "generator_yields_an_empty_batch": "Keras itself raises, for a loss that is no scalar",
    "replica_without_rows_in_a_mean": "only a strategy of TensorFlow leaves a replica without rows",
    "real_stray_among_harmless_padding": "the padding itself raises or gives NaN",
    "padding_id_where_it_has_weight": "the padding itself raises or gives NaN",
    "padding_past_the_table_weighed_by_zero": "the padding itself raises or gives NaN",
}
ON_TWO_REPLICAS = (
    "stray_on_the_second_replica",
    "nan_on_the_second_replica_of_a_fused_loop",
    "overflow_on_the_second_replica",
    "norm_on_the_second_replica",
    "schedule_that_ends_at_zero_on_two_replicas",
)
ALWAYS_COMPILED = "where_hides_an_overflow"
NOT_ON = {
    "jax": {
        "ctc_label_with_too_few_frames": "the loss stays finite",
        "minus_one_when_run_eagerly": "tfnan misses it: a step that is not jitted has no jaxpr to check ids in",
    },
    "torch": {
        **dict.fromkeys(ON_TWO_REPLICAS, "each replica is a process, as in ddp_checks.py"),
        "ignore_mark_without_ignore_class": "PyTorch ignores the label -100",
        "angle_of_a_silent_frame": "PyTorch gives the angle of 0 a gradient of 0",
        "attention_penalty_too_large_for_float16": "PyTorch multiplies by a Python number in float32, so all is sound",
    },
}


@pytest.fixture(autouse=True)
def only_what_applies(request):
    name = request.node.name.partition("[")[2].rstrip("]")
    reason = {**ON_NEITHER, **NOT_ON[BACKEND]}.get(name)
    if reason:
        pytest.skip(reason)
    if name in ON_TWO_REPLICAS and len(keras.distribution.list_devices()) < 2:
        pytest.skip("it needs two devices")


@pytest.fixture(autouse=True)
def without_torch_compile(request, monkeypatch):
    """It takes up to a minute for each case, so it is used for one, or for all where TFNAN_TORCH_COMPILE is set."""
    is_wanted = os.environ.get("TFNAN_TORCH_COMPILE") or (ALWAYS_COMPILED in request.node.name and shutil.which("g++"))
    if BACKEND == "torch" and not is_wanted:
        monkeypatch.setattr("torch.compile", lambda function: function)
