"""The progress bar."""

from typing import Any

from tqdm import tqdm

from lpjax.training._history import Record

_BAR = "{desc}{n}/{total} |{bar}| {remaining} left{postfix}"


def progress_bar(done: int, steps: int, shown: bool) -> tqdm:
    options: dict[str, Any] = {"bar_format": _BAR, "delay": 0.1, "mininterval": 0.5}
    return tqdm(initial=done, total=steps, disable=not shown, **options)


def show(bar: tqdm, record: Record) -> None:
    if record.validation_accuracy is not None:
        bar.set_description(f"val {record.validation_accuracy:.1%}", refresh=False)
    elif record.validation_loss is not None:
        bar.set_description(f"val {record.validation_loss:.3g}", refresh=False)
    bar.set_postfix_str(_status(record), refresh=False)
    bar.update()


def _status(record: Record) -> str:
    return (
        f"loss {record.loss:.3f}, cycles {record.forward_cycles}/{record.adjoint_cycles}, "
        f"residual {record.forward_residual:.0e}/{record.adjoint_residual:.0e}"
    )
