"""Where a workdir may lie."""

import pytest

from rankcore.errors import UserError
from rankcore.run.workdir import Workdir


@pytest.mark.parametrize(
    ("path", "message"), [("/gs/runs", "taken for gs://"), ("s3://runs", "neither")]
)
def test_a_path_that_would_lead_elsewhere_is_refused(path, message):
    with pytest.raises(UserError, match=message):
        Workdir(path)
