"""Per-sample descent, a block of rows at a time, for devices where a kernel per row is slow.

With A the block's rows, the errors e that its steps meet, one after another, solve

    (I + rate * strict_lower(A A')) e = y - A theta,    and then    theta += rate * A' e.

The solve is linear in theta, so the solves of many blocks run side by side, ahead of the steps.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.core.model import dot
from jaxreg.core.rows import Rows

_BLOCK_ROWS = 256
_MOST_NUMBERS = 2**24  # in the blocks that are solved side by side


def blocked_pass(params: Array, rate: Array, rows: Rows, order: Array) -> Array:
    """The result of params += rate * w * (y - a . params) * a for each row of `order`."""
    block = min(_BLOCK_ROWS, len(order))
    blocks = -(-len(order) // block)
    groups = -(-blocks // max(1, _MOST_NUMBERS // (block * (block + len(params)))))
    shape = (groups, -(-blocks // groups), block)
    padded = jnp.pad(order, (0, shape[0] * shape[1] * block - len(order)), constant_values=-1)

    def solve_block(indices: Array) -> tuple[Array, Array]:
        batch = rows.take(indices)
        rates = jnp.where(indices < 0, 0, rate if batch.weights is None else rate * batch.weights)
        moves = rates[:, None] * batch.design
        table = jnp.column_stack([batch.design, batch.target])
        coupling = dot(batch.design, moves.T)
        solved = jax.scipy.linalg.solve_triangular(coupling, table, lower=True, unit_diagonal=True)
        return solved, moves

    def take_steps(params: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        solved, moves = block
        return params + dot(dot(solved, jnp.append(-params, 1)), moves), None

    def run_group(params: Array, indices: Array) -> tuple[Array, None]:
        return jax.lax.scan(take_steps, params, jax.vmap(solve_block)(indices))

    return jax.lax.scan(run_group, params, padded.reshape(shape))[0]
