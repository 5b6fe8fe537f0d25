import pytest

from experiments import recurrences


@pytest.mark.parametrize("task", ["Kalman filter", "HMM", "latch"])
def test_both_scans_give_one_falling_curve(quick, task):
    rows = quick(recurrences, "--task", task)
    assert rows[-1]["lax_loss"] < rows[0]["lax_loss"]
    for row in rows:
        assert row["lpjax_loss"] == pytest.approx(row["lax_loss"], abs=1e-4)
        assert row["gradient_difference"] < 1e-3
    assert rows[0]["forward_status"] == rows[0]["adjoint_status"] == "CONVERGED"
