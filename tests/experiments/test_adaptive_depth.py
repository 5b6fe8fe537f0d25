from experiments import adaptive_depth


def test_depth_varies_by_example_and_grows_with_the_confidence_asked_for(quick):
    rows = quick(adaptive_depth)
    for row in rows:
        row["examples"] = int(row["examples"])
    hasty, *_, careful = adaptive_depth.summarise(rows)
    assert careful["accuracy"] > max(0.75, hasty["accuracy"])
    assert careful["mean_depth"] > hasty["mean_depth"]
    assert hasty["90%"] > hasty["10%"]
