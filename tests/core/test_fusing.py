"""The one-kernel mark is a hint to XLA, so a sample of the steps that get it is compiled here."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxreg
from jaxreg.training import plan
from tests.oracles import problem


@pytest.mark.filterwarnings("ignore::jaxreg.RankWarning")
@settings(max_examples=14)
@given(
    rows=st.sampled_from([1, 2, 17, 200]),
    features=st.sampled_from([1, 3, 43]),
    options=st.fixed_dictionaries(
        {"batch_size": st.sampled_from([None, 1, 7, 90]), "intercept": st.booleans()},
        optional={"l2": st.just(0.1), "record": st.just(True), "precondition": st.just("whiten")},
    ),
    step=st.just({})
    | st.fixed_dictionaries(
        {"learning_rate": st.just(1e-4)},
        optional={"momentum": st.just(0.9), "average": st.just(True)},
    ),
)
def test_one_kernel_takes_the_same_steps(rows, features, options, step):
    X, y = problem(rows, features)
    marked = jaxreg.fit(X, y, epochs=3, **options, **step)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_SMALL_STEP", 0)
        plain = jaxreg.fit(X, y, epochs=3, **options, **step)
    np.testing.assert_allclose(marked.theta, plain.theta, 1e-10, 1e-13)
