import importlib.util
import itertools

import jax

from experiments import planted_bugs
from jaxreg.gradcheck import check_gradient


def test_names_every_planted_bug():
    cases = list(planted_bugs.cases(dtypes=["float32"]))
    found = [(case.name, check_gradient(case.f, case.grad, case.theta).kind) for case in cases]
    assert found == [(case.name, case.kind) for case in cases]


def test_no_miss_and_no_false_alarm_on_regression_losses(outside_data):
    spec = importlib.util.spec_from_file_location(
        "cases", outside_data.parent / "gradient_cases.py"
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    kinds = {"sign_flip": "sign", "scale_0.1%": "factor", "swapped": "swap"}
    with jax.enable_x64(True):
        # Every fourth case keeps this quick, and still meets each regime, loss and dtype.
        for case in itertools.islice(module.cases(), 0, None, 4):
            report = check_gradient(case.f, case.grad, case.theta)
            assert report.ok == case.is_correct, f"{case.name}: {report}"
            assert report.kind != "undecided", case.name
            assert report.kind == kinds.get(case.kind, report.kind), case.name
