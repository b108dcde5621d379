"""The rebuilt public reports, on the back end that KERAS_BACKEND names."""

import pytest

from tests.stacks.no_tensorflow.particular import only_what_applies, without_torch_compile  # noqa: F401
from tests.trainers.keras.test_public_reports import (  # noqa: F401
    test_the_report_is_right_and_leads_to_the_real_fix,
    test_with_the_real_fix_the_guard_lets_it_train,
)

pytestmark = pytest.mark.usefixtures("no_guard_fault")
