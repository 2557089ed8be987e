"""Closed-form stability limits and loss curves of gradient descent on least squares."""
