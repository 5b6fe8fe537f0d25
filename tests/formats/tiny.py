"""A tiny problem in the reference's formats."""

import numpy as np

INPUTS = np.array([[0.5, -1.25], [-0.75, 1.5], [1.0, 0.25], [-1.5, -0.5], [0.25, 2.0], [2.0, -1.0]])
LABELS = np.eye(2)[[0, 1, 0, 1, 1, 0]]
SETTINGS = {
    "ftrain_ex": "x.dat",
    "ftrain_labels": "y.dat",
    "fval_ex": "x.dat",
    "fval_labels": "y.dat",
    "ntraining": 6,
    "nvalidation": 4,
    "nclasses": 2,
    "nchannels": 3,
    "nlayers": 6,
    "T": 1.5,
    "activation": "tanh",
    "weights_open_init": 0.9,
    "weights_class_init": 0.5,
    "optim_maxiter": 6,
}


def write_problem(folder, **changes):
    """Write the data and a config, with `datafolder` on line 1 and then `SETTINGS`."""
    np.savetxt(folder / "x.dat", INPUTS, fmt="%g")
    np.savetxt(folder / "y.dat", LABELS, fmt="%g")
    settings = {"datafolder": folder, **SETTINGS, **changes}
    (folder / "a.cfg").write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
    return folder / "a.cfg"
