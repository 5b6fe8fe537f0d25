"""The layouts of `optim.dat` and `classprediction.dat`."""

import os
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lpjax.formats._config import KEYS, Config

_SETTINGS = {
    "Problem setup:": {
        "datafolder": "{datafolder}",
        "training examples": "{ftrain_ex}",
        "training labels": "{ftrain_labels}",
        "validation examples": "{fval_ex}",
        "validation labels": "{fval_labels}",
        "ntraining": "{ntraining}",
        "nvalidation": "{nvalidation}",
        "nfeatures": "{nfeatures}",
        "nclasses": "{nclasses}",
        "nchannels": "{nchannels}",
        "nlayers": "{nlayers}",
        "T": "{T:f}",
        "network type": "{network_type}",
        "Activation": "{activation}",
        "openlayer type": "{type_openlayer}",
    },
    "XBraid setup:": {
        "max levels": "{braid_maxlevels}",
        "min coarse": "{braid_mincoarse}",
        "coasening": "{braid_cfactor}",  # Spelt as in the reference, for scripts that read it.
        "coasening (level 0)": "{braid_cfactor0}",
        "max. braid iter": "{braid_maxiter}",
        "abs. tol": "{braid_abstol:.0e}",
        "abs. toladj": "{braid_adjtol:.0e}",
        "print level": "{braid_printlevel}",
        "access level": "{braid_accesslevel}",
        "skip?": "{braid_setskip}",
        "fmg?": "{braid_fmg}",
        "nrelax (level 0)": "{braid_nrelax0}",
        "nrelax": "{braid_nrelax}",
    },
    "Optimization:": {
        "optimization type": "{batch_type}",
        "nbatch": "{nbatch}",
        "gamma_tik": "{gamma_tik:.0e}",
        "gamma_ddt": "{gamma_ddt:.0e}",
        "gamma_class": "{gamma_class:.0e}",
        "stepsize type": "{stepsize_type}",
        "stepsize": "{stepsize:f}",
        "max. optim iter": "{optim_maxiter}",
        "gtol": "{gtol:.0e}",
        "max. ls iter": "{ls_maxiter}",
        "ls factor": "{ls_factor:f}",
        "weights_init": "{weights_init:f}",
        "weights_open_init": "{weights_open_init:f}",
        "weights_class_init": "{weights_class_init:f}",
        "hessianapprox_type": "{hessian_approx}",
        "lbfgs_stages": "{lbfgs_stages}",
        "validationlevel": "{validationlevel}",
    },
}
_PRINTED_AS = {
    ("activation", "SmoothReLu"): "SmoothReLU",
    ("type_openlayer", "replicate"): "0",
    ("type_openlayer", "activate"): "1",
    ("stepsize_type", "backtrackingLS"): "backtracking line-search",
    ("stepsize_type", "oneoverk"): "1/k",
}
_COLUMNS = (
    "#    || r ||          || r_adj ||      Objective             Loss                  "
    "|| grad ||            Stepsize  ls_iter   Accur_train  Accur_val   Time(sec)"
)


class Row(NamedTuple):
    """One iteration. `str(row)` is its line of `optim.dat`.

    Accuracies are percentages. `stepsize` and `ls_iter` belong to the step that led here. What
    was not measured is None, and prints as -1 for a residual norm and as 0 for an accuracy.
    """

    iteration: int
    residual_norm: float | None
    adjoint_residual_norm: float | None
    objective: float
    loss: float
    gradient_norm: float
    stepsize: float
    ls_iter: int
    accuracy: float
    validation_accuracy: float | None
    seconds: float

    def __str__(self) -> str:
        r, r_adj = (
            -1 if x is None else x for x in (self.residual_norm, self.adjoint_residual_norm)
        )
        return (
            f"{self.iteration:03d}  {r:.8e}  {r_adj:.8e}  {self.objective:.14e}  {self.loss:.14e}  "
            f"{self.gradient_norm:.14e}  {self.stepsize:f}  {self.ls_iter:2d}        "
            f"{self.accuracy:.2f}%      {self.validation_accuracy or 0:.2f}%     {self.seconds:.1f}"
        )


def optim_header(config: Config) -> str:
    """The lines of `optim.dat` above its rows: the settings, and the names of the columns."""
    values = {key: getattr(config, key) for key in KEYS}
    values = {key: _PRINTED_AS.get((key, value), value) for key, value in values.items()}
    lines = [
        f"# {'' if index else title:<15}{name:<21}{template.format(**values)} "
        for title, settings in _SETTINGS.items()
        for index, (name, template) in enumerate(settings.items())
    ]
    return "\n".join([*lines, "", _COLUMNS])


def write_predictions(
    path: str | os.PathLike[str], predicted: ArrayLike, correct: ArrayLike
) -> None:
    """Write one line for each example: its predicted class, and 1 if that is right, else 0."""
    np.savetxt(path, np.column_stack([predicted, correct]), fmt="%d", delimiter="   ")
