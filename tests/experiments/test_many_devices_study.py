from experiments import many_devices


def test_spread_keeps_the_error_of_sum_with_fewer_steps_and_messages_than_its_rivals(quick):
    rows = {row["method"]: row for row in quick(many_devices)}
    summed, skewed, spread = (rows[name] for name in ("sum", "sum, skewed", "spread"))
    assert spread["gradient_error"] <= many_devices.GRADIENT_ERROR
    assert spread["evaluations"] == skewed["evaluations"] < summed["evaluations"] / 2
    assert spread["messages"] < skewed["messages"]
