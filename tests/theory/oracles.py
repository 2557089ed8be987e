"""Mini-batch descent's second moments by brute force: Kronecker products over every batch."""

import itertools

import numpy as np
from scipy.optimize import brentq

from tests.oracles import with_ones


class Enumerated:
    """Follows the state (theta, velocity, 1) in the user's own coordinates."""

    def __init__(
        self, X, y, batch_size, momentum=0.0, replace=True, l2=0.0, weights=None,
        intercept=True, loss="mse",
    ):  # fmt: skip
        self.A = with_ones(X) if intercept else X
        self.y, self.size, self.momentum, self.replace = y, batch_size, momentum, replace
        self.w = np.ones(len(y)) if weights is None else weights / weights.mean()
        self.w = self.w * {"mse": 2, "half_mse": 1}[loss]
        self.ridge = 2 * l2 * np.diag([0] * intercept + [1] * X.shape[1])

    def step(self, rate, size, affine):
        n, p = self.A.shape
        draws = itertools.product(range(n), repeat=size)
        products = []
        for rows in map(list, draws if self.replace else itertools.combinations(range(n), size)):
            weighted = self.A[rows].T * self.w[rows] / size
            hessian, pull = weighted @ self.A[rows] + self.ridge, weighted @ self.y[rows]
            velocity = np.c_[hessian, self.momentum * np.eye(p), -pull]
            matrix = np.vstack(
                [np.eye(p, 2 * p + 1) - rate * velocity, velocity, np.eye(2 * p + 1)[-1]]
            )
            matrix = matrix if affine else matrix[:-1, :-1]
            products.append(np.kron(matrix, matrix))
        return np.mean(products, axis=0)

    def epoch(self, rate, affine=True):
        whole, rest = divmod(len(self.y), self.size)
        matrix = np.linalg.matrix_power(self.step(rate, self.size, affine), whole)
        return self.step(rate, rest, affine) @ matrix if rest else matrix

    def limit(self):
        def growth(rate):
            return abs(np.linalg.eigvals(self.epoch(rate, affine=False))).max() - 1

        return brentq(growth, 1e-4, 10, xtol=1e-12)

    def losses(self, rate, epochs, start=None):
        n, p = self.A.shape
        table = np.c_[self.A, np.zeros((n, p)), -self.y]
        form = (table.T * self.w) @ table / n / 2
        form[:p, :p] += self.ridge / 2
        state = np.r_[np.zeros(p) if start is None else start, np.zeros(p), 1]
        epoch, moments = self.epoch(rate), np.kron(state, state)
        return np.array([form.ravel() @ np.linalg.matrix_power(epoch, k) @ moments for k in epochs])
