"""The ways to multiply the Hessian of `loss(args)` by a direction."""

import jax


def hessian_product(loss, args, direction):
    """For references: in no other order does a scan keep the rules of JAX's own functions."""
    return jax.grad(lambda args: jax.jvp(loss, (args,), (direction,))[1])(args)


def hessian_products(loss, args, direction):
    gradient = jax.grad(loss)
    return {
        "forward over reverse": jax.jvp(gradient, (args,), (direction,))[1],
        "reverse over reverse": jax.vjp(gradient, args)[1](direction)[0],
        "reverse over forward": hessian_product(loss, args, direction),
    }
