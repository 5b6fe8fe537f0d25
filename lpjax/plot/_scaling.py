"""A plan's forecasts against the number of devices."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator

from lpjax._checks import check_choice
from lpjax.plot._figure import panel
from lpjax.solvers import Plan

# The field of an estimate, its unit, and the axis' label.
_QUANTITIES = {
    "time": ("seconds", 1e-3, "modelled time of one gradient (ms)"),
    "memory": ("bytes", 2**20, "modelled memory on each device (MiB)"),
}
_METHODS = {"Serial": "o-", "Pipeline": "s--", "MGRIT": "^-"}


def scaling(plan: Plan, *, quantity: str = "time", ax: Axes | None = None) -> Figure:
    """Draw what `lpjax.plan` models for the serial sweep, a pipeline and MGRIT on many devices.

    Args:
        plan: the result of `lpjax.plan`.
        quantity: "time" for one gradient, or "memory" on each device.
        ax: the axes to draw into; by default those of a new figure.
    """
    if not isinstance(plan, Plan):
        raise TypeError(f"plan must be the result of lpjax.plan, not {type(plan).__name__}.")
    check_choice("quantity", quantity, _QUANTITIES)
    field, unit, label = _QUANTITIES[quantity]
    figure, ax = panel(ax)
    for n, (method, style) in enumerate(_METHODS.items()):
        estimates = {f.devices: getattr(f, method.lower()) for f in plan.forecasts}
        values = {devices: getattr(e, field) / unit for devices, e in estimates.items() if e}
        name = method if values else f"{method} (did not converge)"
        ax.plot([*values], [*values.values()], style, color=f"C{n}", markersize=4, label=name)
    if quantity == "time":
        serial = plan.forecasts[0].serial.seconds / unit
        ax.axhline(serial, color="0.4", linestyle=":", label="Serial on one device")
    devices = [f.devices for f in plan.forecasts]
    ax.set(xscale="log", yscale="log", xlabel="devices", ylabel=label)
    ax.set_title("Modelled, not measured")
    ax.set_xticks(devices, map(str, devices))
    ax.xaxis.set_minor_locator(NullLocator())
    low, high = ax.get_ylim()
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(NullFormatter())
    ax.grid(alpha=0.3)
    ax.legend()
    return figure
