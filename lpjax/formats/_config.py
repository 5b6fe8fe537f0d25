"""The reference's settings, with their defaults and limits."""

import dataclasses
import math
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path

NO_FILE = "NONE"
CHOICES = {
    "activation": ("tanh", "ReLu", "SmoothReLu"),
    "network_type": ("dense", "convolutional"),
    "type_openlayer": ("replicate", "activate"),
    "braid_setskip": (0, 1),
    "braid_fmg": (0, 1),
    "batch_type": ("deterministic", "stochastic"),
    "stepsize_type": ("fixed", "backtrackingLS", "oneoverk"),
    "hessian_approx": ("L-BFGS", "BFGS", "Identity"),
}
_AT_LEAST = {
    **dict.fromkeys(("ntraining", "nfeatures", "nclasses", "nchannels", "nbatch"), 1),
    **dict.fromkeys(("braid_maxlevels", "braid_maxiter", "optim_maxiter", "lbfgs_stages"), 1),
    **dict.fromkeys(("nvalidation", "braid_mincoarse", "braid_nrelax0", "braid_nrelax"), 0),
    **dict.fromkeys(("braid_abstol", "braid_adjtol", "gtol", "ls_maxiter"), 0),
    **dict.fromkeys(("gamma_tik", "gamma_ddt", "gamma_class"), 0),
    "nlayers": 3,
    "braid_cfactor0": 2,
    "braid_cfactor": 2,
    "validationlevel": -1,
}
_LARGEST_COUNT = 2**31 - 1  # of the reference's integers


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Every key of a config file, by its own name. A bad value raises `ValueError`.

    `origins` holds the value that a file gave each key and the place, such as "peaks.cfg, line 3".
    """

    datafolder: str = NO_FILE
    ftrain_ex: str = NO_FILE
    ftrain_labels: str = NO_FILE
    fval_ex: str = NO_FILE
    fval_labels: str = NO_FILE
    weightsopenfile: str = NO_FILE
    weightsclassificationfile: str = NO_FILE
    ntraining: int = 5000
    nvalidation: int = 200
    nfeatures: int = 2
    nclasses: int = 5

    nchannels: int = 8
    nlayers: int = 32
    T: float = 10.0
    activation: str = "ReLu"
    network_type: str = "dense"
    type_openlayer: str = "replicate"
    weights_open_init: float = 0.001
    weights_init: float = 0.0
    weights_class_init: float = 0.001

    braid_cfactor0: int = 4
    braid_cfactor: int = 4
    braid_maxlevels: int = 10
    braid_mincoarse: int = 10
    braid_maxiter: int = 3
    braid_abstol: float = 1e-10
    braid_adjtol: float = 1e-6
    braid_setskip: int = 0
    braid_fmg: int = 0
    braid_nrelax0: int = 1
    braid_nrelax: int = 1
    braid_printlevel: int = 1
    braid_accesslevel: int = 0

    batch_type: str = "deterministic"
    nbatch: int = 5000
    gamma_tik: float = 1e-7
    gamma_ddt: float = 1e-7
    gamma_class: float = 1e-7
    stepsize_type: str = "backtrackingLS"
    stepsize: float = 1.0
    optim_maxiter: int = 500
    gtol: float = 1e-8
    ls_maxiter: int = 20
    ls_factor: float = 0.5
    hessian_approx: str = "L-BFGS"
    lbfgs_stages: int = 20
    validationlevel: int = 1

    origins: Mapping[str, tuple[object, str]] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )

    def __post_init__(self) -> None:
        for key, kind in KEYS.items():
            self._check_value(key, kind, getattr(self, key))
        if self.ls_factor >= 1 and self._uses("ls_factor"):
            raise self.error("ls_factor", "it must be below 1")
        if self.validationlevel >= 0 and self.nvalidation == 0:
            raise self.error("nvalidation", "it must be at least 1 unless validationlevel = -1")
        for key in "nfeatures", "nclasses":
            if self.nchannels < getattr(self, key):
                raise self.error("nchannels", f"it must be at least {key} = {getattr(self, key)}")
        if self.network_type == "convolutional":
            if math.isqrt(self.nfeatures) ** 2 != self.nfeatures:
                raise self.error("nfeatures", "a convolutional network needs square images")
            if self.nchannels % self.nfeatures:
                need = f"a convolutional network needs a multiple of nfeatures = {self.nfeatures}"
                raise self.error("nchannels", need)

    def _check_value(self, key: str, kind: type, value: object) -> None:
        if key in CHOICES and value not in CHOICES[key]:
            raise self.error(key, f"it must be one of {', '.join(map(str, CHOICES[key]))}")
        if kind is str:
            return
        if kind is int and not isinstance(value, Integral):
            raise self.error(key, "it must be a whole number")
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise self.error(key, "it must be a finite number, written like 0.5 or 1e-3")
        if kind is int and not value <= _LARGEST_COUNT:
            raise self.error(key, f"it must be at most {_LARGEST_COUNT}")
        if not self._uses(key):
            return
        if value < _AT_LEAST.get(key, -math.inf):
            raise self.error(key, f"it must be at least {_AT_LEAST[key]}")
        if key in ("T", "stepsize", "ls_factor") and value <= 0:
            raise self.error(key, "it must be above 0")

    def _uses(self, key: str) -> bool:
        """Configs in the wild leave any number in the keys that their other settings ignore."""
        return {
            "braid_cfactor0": self.braid_maxlevels != 1,
            "braid_cfactor": self.braid_maxlevels not in (1, 2),
            "lbfgs_stages": self.hessian_approx == "L-BFGS",
            "ls_factor": self.stepsize_type == "backtrackingLS",
            "stepsize": self.stepsize_type != "oneoverk",
        }.get(key, True)

    def error(self, key: str, problem: str) -> ValueError:
        """An error to raise about the value of `key`, which says where that was set."""
        value, place = self.origins.get(key, (None, ""))
        # `dataclasses.replace` keeps the origins of the values that it changes.
        where = f"{place}: " if place and value is getattr(self, key) else ""
        return ValueError(f"{where}{key} = {getattr(self, key)}, but {problem}.")

    def file(self, key: str) -> Path:
        """The path of the existing file that `key` names."""
        if getattr(self, key) == NO_FILE:
            raise self.error(key, "it must name a file")
        folder = Path("." if self.datafolder == NO_FILE else self.datafolder).expanduser()
        if not folder.is_dir():
            raise self.error("datafolder", f"there is no folder {folder.absolute()}")
        path = folder / getattr(self, key)
        if not path.is_file():
            raise self.error(key, f"there is no file {path.absolute()}")
        return path


KEYS = {f.name: type(f.default) for f in dataclasses.fields(Config) if f.name != "origins"}
