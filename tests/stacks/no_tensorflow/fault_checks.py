"""The fault suite of Keras, on the back end that KERAS_BACKEND names."""

import pytest

from tests.stacks.no_tensorflow.particular import only_what_applies, without_torch_compile  # noqa: F401
from tests.trainers.keras.test_causes import (  # noqa: F401
    test_a_nan_label_is_said_to_become_a_class,
    test_fault_is_diagnosed,
    test_healthy_run_is_the_same_to_the_bit,
    test_second_fit_goes_on_with_the_same_random_numbers,
)

pytestmark = pytest.mark.usefixtures("no_guard_fault")
