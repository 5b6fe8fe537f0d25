import jax

from experiments import multilevel
from lpjax import data


def test_both_methods_reach_the_loss_of_plain_training(quick):
    plain, nested, cycled = (run[-1] for run in multilevel.runs(quick(multilevel)))
    assert min(row["accuracy"] for row in (plain, nested, cycled)) > 0.7
    assert plain["work"] == nested["work"] == multilevel.QUICK.work
    assert plain["work"] < cycled["work"] < 1.25 * plain["work"]
    assert nested["loss"] < plain["loss"]

    # MG/Opt needs more work: here, enough for nearly as many updates of the deepest network.
    longer = multilevel.QUICK._replace(work=2 * multilevel.QUICK.work)
    with jax.enable_x64(False):
        history, _ = multilevel.mg_opt(longer, dataset=data.peaks(), batch_size=100, progress=False)
    assert 2 * len(history) < plain["step"] and history[-1].validation_loss < plain["loss"]
