"""Slow, obvious references that share no code with the package."""

import mpmath
import numpy as np

REFERENCE_X = np.arange(1.0, 6.0)
REFERENCE_Y = 2 * REFERENCE_X


def problem(rows=60, features=3, seed=0, noise=0.3):
    random = np.random.default_rng(seed)
    X = random.normal(0.3, 1, (rows, features))
    return X, 1 + X @ random.normal(size=features) + noise * random.normal(size=rows)


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def batch_limit(X):
    return 2 / np.linalg.eigvalsh(2 * with_ones(X).T @ with_ones(X) / len(X))[-1]


def naive_descent(
    X, y, learning_rate, epochs, batch_size=None, momentum=0.0, l2=0.0, weights=None,
    intercept=True, average=False, loss="mse", init=None, orders=None,
):  # fmt: skip
    """Returns theta and the loss after each epoch. A number as `loss` is Huber's delta."""
    A, n = with_ones(X), len(X)
    A[:, 0] = intercept
    w = np.ones(n) if weights is None else weights / np.mean(weights)
    scale, delta = {"mse": (2, np.inf), "half_mse": (1, np.inf)}.get(loss, (1, loss))
    slopes = np.arange(A.shape[1]) > 0
    theta = np.zeros(A.shape[1]) if init is None else np.array(init, float)
    velocity, iterates, thetas = 0, [], [theta]
    for epoch in range(epochs):
        order = np.arange(n) if orders is None else orders[epoch]
        for start in range(0, n, batch_size or n):
            rows = order[start : start + (batch_size or n)]
            errors = np.clip(A[rows] @ theta - y[rows], -delta, delta)
            gradient = scale * (w[rows] * errors) @ A[rows] / len(rows) + 2 * l2 * slopes * theta
            velocity = momentum * velocity + gradient
            rate = learning_rate(len(iterates)) if callable(learning_rate) else learning_rate
            theta = theta - rate * velocity
            iterates.append(theta)
        thetas.append(np.mean(iterates, axis=0) if average else theta)

    def objective(theta):
        size = abs(A @ theta - y)
        inner = np.minimum(size, delta)
        return scale * np.mean(w * (inner**2 / 2 + inner * (size - inner))) + l2 * slopes @ theta**2

    return np.array(thetas), np.array([objective(theta) for theta in thetas])


def exact_theta(X, y, weights=None, l2=0, intercept=True):
    """The normal equations in 100-digit arithmetic."""
    with mpmath.workdps(100):
        X = np.asarray(X, float).reshape(len(X), -1)
        A = np.vectorize(mpmath.mpf)(with_ones(X) if intercept else X)
        w = np.vectorize(mpmath.mpf)(np.ones(len(A)) if weights is None else weights.astype(float))
        ridge = np.diag([0] * intercept + [l2 * w.sum()] * X.shape[1])
        gram, moment = (A.T * w) @ A + ridge, (A.T * w) @ np.asarray(y, float)
        theta = mpmath.lu_solve(mpmath.matrix(gram.tolist()), mpmath.matrix(moment.tolist()))
        return np.array([0.0] * (not intercept) + [float(value) for value in theta])


def best_huber_loss(X, y, delta):
    """By iteratively reweighted least squares."""
    A, weights, offset = with_ones((X - X.mean(0)) / X.std(0)), np.ones(len(y)), np.median(y)
    for _ in range(2000):
        root = np.sqrt(weights)
        size = abs(A @ np.linalg.lstsq(A * root[:, None], (y - offset) * root)[0] - (y - offset))
        weights = delta / np.maximum(size, delta)
    return np.mean(np.where(size <= delta, size**2 / 2, delta * (size - delta / 2)))
