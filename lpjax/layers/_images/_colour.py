"""Changes of colour space. Neither undoes a gamma curve."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from lpjax._custom_vjp import custom_vjp
from lpjax.layers._arguments import as_floats, widen

# A row for each output channel.
YUV_FROM_RGB = np.array(
    [[0.2126, 0.7152, 0.0722], [-0.09991, -0.33609, 0.436], [0.615, -0.55861, -0.05639]]
)
XYZ_FROM_RGB = np.array([[0.49, 0.31, 0.2], [0.17697, 0.8124, 0.01063], [0, 0.01, 0.99]])
LAB_FROM_ROOTS = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])
# Below this cube root, CIELAB follows the root's tangent instead.
KNEE = 6 / 29


def rgb_to_yuv(x: ArrayLike) -> Array:
    """Convert the three channels on the last axis to the YUV of BT.709."""
    return _yuv(_as_colours("rgb_to_yuv", x))


def rgb_to_lab(x: ArrayLike, center: bool = False) -> Array:
    """Convert linear CIE RGB in [0, 1], on the last axis, to CIELAB.

    Black has the lightness 0 and white 100, or -50 and 50 with `center`.
    """
    return _lab(66 if center else 16, _as_colours("rgb_to_lab", x))


def _as_colours(layer: str, x: ArrayLike) -> Array:
    (x,) = as_floats(x)
    if x.shape[-1:] != (3,):
        raise ValueError(f"{layer} needs 3 channels on the last axis, got shape {x.shape}")
    return x


def _mix(matrix: np.ndarray, x: Array) -> Array:
    """Multiply each pixel by `matrix`, in at least float32."""
    x = widen(x)
    # So thin a matrix product is slow on a CPU, and rounds its operands on a GPU.
    columns = matrix.T.astype(x.dtype).reshape(3, *[1] * (x.ndim - 1), 3)
    return x[..., :1] * columns[0] + x[..., 1:2] * columns[1] + x[..., 2:] * columns[2]


@custom_vjp
def _yuv(x: Array) -> Array:
    return _mix(YUV_FROM_RGB, x).astype(x.dtype)


_yuv.defvjp(lambda x: (_yuv(x), None), lambda _, g: (_mix(YUV_FROM_RGB.T, g).astype(g.dtype),))


@partial(custom_vjp, nondiff_argnums=(0,))
def _lab(darkest: int, x: Array) -> Array:
    return _lab_forward(darkest, x)[0]


def _lab_forward(darkest: int, x: Array) -> tuple[Array, Array]:
    xyz = _mix(XYZ_FROM_RGB, x)
    # Unlike cbrt, exp and log are vectorised on a CPU.
    curved = jnp.exp(jnp.log(jnp.maximum(xyz, KNEE**3)) / 3)
    roots = jnp.where(xyz > KNEE**3, curved, xyz / (3 * KNEE**2) + 4 / 29)
    origin = np.array([darkest, 0, 0], xyz.dtype).reshape(*[1] * (x.ndim - 1), 3)
    return (_mix(LAB_FROM_ROOTS, roots) - origin).astype(x.dtype), roots


def _lab_backward(darkest: int, roots: Array, g: Array) -> tuple[Array]:
    dxyz = _mix(LAB_FROM_ROOTS.T, g) / (3 * jnp.maximum(roots, KNEE) ** 2)
    return (_mix(XYZ_FROM_RGB.T, dxyz).astype(g.dtype),)


_lab.defvjp(_lab_forward, _lab_backward)
