"""What the importances make of planted causes."""

import numpy as np
import pytest

from tests import planted


@pytest.mark.slow
def test_conditional_importance_leaves_a_bystander_next_to_nothing():
    fields = planted.fields(planted.bystander, 0)
    assert np.corrcoef(fields.cause.values.ravel(), fields.bystander.values.ravel())[0, 1] == pytest.approx(
        0.9, abs=0.03
    )

    def share(method):
        network = {"hidden": 50, "reservoirs": 10}
        each = [planted.analysed(planted.bystander, s, network=network, method=method, surrogates=0) for s in range(10)]
        cause, bystander, _ = np.mean([result.importance.mean(["member", "time"]) for result in each], 0)
        return bystander / cause

    assert share("conditional") <= 0.05
    assert share("zero") > 0.2
