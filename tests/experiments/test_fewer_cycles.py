from experiments import fewer_cycles


def test_every_method_finds_the_gradient_in_fewer_dependent_steps(tmp_path):
    scan, cold, loose, warm, newton = fewer_cycles.main(["--quick", "--out", str(tmp_path)])
    for row in (cold, warm, newton):
        assert row["gradient_error"] < 1e-3 and row["dependent_steps"] < scan["dependent_steps"]
    assert loose["adjoint_cycles"] < cold["adjoint_cycles"]
    assert warm["forward_cycles"] < cold["forward_cycles"]
    assert {path.name for path in tmp_path.iterdir()} == {"fewer_cycles.csv", "fewer_cycles.png"}
