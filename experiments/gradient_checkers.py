"""Scores gradient checkers on planted bugs, at their default tolerances where they have any."""

import importlib.util

import jax
import jax.numpy as jnp
import jax.test_util
import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize

import jaxreg
from experiments.planted_bugs import cases
from experiments.study import run


def on_numpy(function, case):
    return lambda t: np.array(function(jnp.asarray(t, case.theta.dtype)))


def jax_check_grads(case):
    f = jax.custom_jvp(case.f)
    f.defjvps(lambda tangent, _, t: case.grad(jnp.asarray(t)) @ tangent)
    try:
        jax.test_util.check_grads(f, (case.theta,), order=1)
    except AssertionError:
        return False
    return True


def scipy_check_grad(case):
    """SciPy returns the norm of the error and leaves the threshold to its caller."""
    f, grad = on_numpy(case.f, case), on_numpy(case.grad, case)
    step = np.sqrt(np.finfo(case.theta.dtype).eps)
    error = scipy.optimize.check_grad(f, grad, np.array(case.theta), epsilon=step)
    return error <= 10 * step * np.linalg.norm(grad(case.theta))


def allclose_to_autodiff(case):
    return np.allclose(case.grad(case.theta), jax.grad(case.f)(case.theta))


def torch_gradcheck(case):
    import torch

    class Planted(torch.autograd.Function):
        @staticmethod
        def forward(context, t):
            context.theta = t.detach().numpy().copy()
            return torch.from_numpy(on_numpy(case.f, case)(context.theta))

        @staticmethod
        def backward(context, cotangent):
            return cotangent * torch.from_numpy(on_numpy(case.grad, case)(context.theta))

    theta = torch.from_numpy(np.array(case.theta)).requires_grad_()
    return torch.autograd.gradcheck(Planted.apply, (theta,), raise_exception=False)


def main(small: bool = False):
    peers = {
        "jax.test_util.check_grads": jax_check_grads,
        "scipy.optimize.check_grad": scipy_check_grad,
        "allclose to jax.grad": allclose_to_autodiff,
    }
    if importlib.util.find_spec("torch"):
        peers["torch.autograd.gradcheck"] = torch_gradcheck
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        planted = [case for seed in range(1 if small else 3) for case in cases(seed)]
        planted = planted[::7] if small else planted
        reports = [jaxreg.check_gradient(case.f, case.grad, case.theta) for case in planted]
        verdicts = {"jaxreg": [report.ok for report in reports]}
        verdicts |= {name: [bool(peer(case)) for case in planted] for name, peer in peers.items()}

    right = np.array([case.kind == "ok" for case in planted])
    misses = [np.sum(~right & passed) for passed in verdicts.values()]
    alarms = [np.sum(right & np.logical_not(passed)) for passed in verdicts.values()]
    print(f"{right.sum()} right gradients and {np.sum(~right)} bugs")
    print(f"{'checker':28}{'missed':>8}{'false alarms':>14}")
    for name, missed, alarmed in zip(verdicts, misses, alarms, strict=True):
        print(f"{name:28}{missed:8}{alarmed:14}")
    named = np.array([r.kind == case.kind for r, case in zip(reports, planted, strict=True)])
    errors = np.array([report.error for report in reports])
    print(f"jaxreg names the kind of {named[~right].sum()} bugs.")
    print(f"Error / noise: right <= {errors[right].max():.2g}, bugs >= {errors[~right].min():.3g}")

    figure, (scores, gap) = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
    scores.barh(list(verdicts), misses, label="missed bugs")
    scores.bar_label(
        scores.barh(list(verdicts), alarms, left=misses, label="false alarms"),
        np.add(misses, alarms),
        padding=3,
    )
    scores.set(xlabel=f"wrong verdicts of {len(planted)}", xlim=(0, 1.5 * max(misses + alarms) + 2))
    scores.invert_yaxis()
    scores.legend()
    bins = np.logspace(-2, 16, 55)
    for chosen, label, color in ((right, "right gradients", "C2"), (~right, "bugs", "C3")):
        gap.hist(errors[chosen].clip(bins[0], bins[-1]), bins, label=label, color=color)
    gap.axvline(10, color="black", linestyle=":", label="jaxreg's threshold")
    gap.set(xscale="log", xlabel="largest error / rounding noise", ylabel="cases")
    gap.margins(y=0.35)
    gap.legend(loc="upper right")
    return figure


if __name__ == "__main__":
    run(main)
