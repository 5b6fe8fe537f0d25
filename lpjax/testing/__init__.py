"""The conformance suite for solvers. It needs the extra `lpjax[testing]`."""

from lpjax.testing._suite import Conformance

__all__ = ["Conformance"]
