"""Names that serve lpjax's other packages and studies, with no promise of stability."""

from lpjax._tabulate import text_table
from lpjax.benchmark._accelerator.suite import count_tasks, time_tasks
from lpjax.benchmark._accelerator.tasks import tasks
from lpjax.benchmark._cases import fixed_cycles, suite
from lpjax.benchmark._layer_suite import run_layers, timed_cases
from lpjax.benchmark._networks import T_FINAL, Network, Params, loss, misfit
from lpjax.benchmark._recurrence_suite import recurrence_cases, run_recurrences
from lpjax.benchmark._recurrences import RECURRENCES, Recurrence
from lpjax.benchmark._run import run_cases

__all__ = [
    "RECURRENCES",
    "T_FINAL",
    "Network",
    "Params",
    "Recurrence",
    "count_tasks",
    "fixed_cycles",
    "loss",
    "misfit",
    "recurrence_cases",
    "run_cases",
    "run_layers",
    "run_recurrences",
    "suite",
    "tasks",
    "text_table",
    "time_tasks",
    "timed_cases",
]
