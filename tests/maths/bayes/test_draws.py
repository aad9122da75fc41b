import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daskreg.maths.bayes.canonical import principal_form
from daskreg.maths.bayes.draws import Draws
from daskreg.maths.tensor import Tucker

shapes = st.lists(st.integers(1, 4), min_size=1, max_size=3).map(tuple)


def random_tucker(shape, rng):
    rank = [rng.integers(1, size + 1) for size in shape]
    return Tucker(rng.normal(size=rank), tuple(rng.normal(size=pair) for pair in zip(shape, rank, strict=True)))


@given(shapes, shapes, st.integers(0, 99))
def test_factored_draws_of_mixed_rank_act_like_their_expansions(inputs, outputs, seed):
    rng = np.random.default_rng(seed)
    tuckers = [random_tucker(inputs + outputs, rng) for _ in range(4)]
    draws = Draws.join([Draws.one(tucker.core, tucker.factors) for tucker in tuckers])
    dense = np.array([tucker.expand().reshape(np.prod(inputs), -1) for tucker in tuckers])
    x, cells = rng.normal(size=(3, dense.shape[1])), rng.integers(dense.shape[1], size=5)
    np.testing.assert_allclose(draws.mean().ravel(), dense.mean(0).ravel(), atol=1e-9)
    np.testing.assert_allclose(draws.apply(x, len(inputs)), x @ dense, atol=1e-9)
    y = rng.normal(size=(3, dense.shape[2]))
    np.testing.assert_allclose(draws.between(x, y, len(inputs)), (x @ dense * y).sum(2), atol=1e-9)
    np.testing.assert_allclose(draws.rows(cells, len(inputs)), dense[:, cells], atol=1e-9)
    np.testing.assert_allclose(draws.transposed(len(inputs)).mean().ravel(), dense.mean(0).T.ravel(), atol=1e-9)


@given(shapes, st.booleans(), st.integers(0, 99))
def test_the_principal_form_is_the_same_tensor_with_orthonormal_factors(shape, dense, seed):
    tucker = random_tucker((*shape, 5), np.random.default_rng(seed))
    principal = principal_form(Tucker(tucker.expand(), ()) if dense else tucker, tucker.rank)
    np.testing.assert_allclose(principal.expand(), tucker.expand(), atol=1e-6)
    for factor, rank in zip(principal.factors, tucker.rank, strict=True):
        np.testing.assert_allclose(factor.T @ factor, np.eye(rank), atol=1e-9)
