import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import daskreg as dr

# docs/scikit-learn.md gives the same list.
INAPPLICABLE = {
    "check_fit1d": "X may be of any order, so a vector is one input for each sample.",
    "check_sample_weight_equivalence_on_dense_data": "It passes Y as y=, and cv as a list of splits.",
}
LINEAR = [dr.HOLRR(), dr.Ridge(1.0), dr.ReducedRank(1, 1.0), dr.KernelHOLRR("full", 0.1, gamma=0.1)]
TUCKER = [dr.TuckerMAP(), dr.BayesianTucker(chains=2, warmup=10, draws=10)]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(LINEAR + TUCKER, expected_failed_checks=lambda _: INAPPLICABLE)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_finds_the_rank(rng):
    x = rng.normal(size=(90, 8))
    y = np.einsum("nr,ra,rb->nab", x[:, :2], *rng.normal(size=(2, 2, 5))) + 0.5 * rng.normal(size=(90, 5, 5))
    pipeline = make_pipeline(StandardScaler(), dr.HOLRR(ridge=1.0))
    grid = {"holrr__rank": [(1, 1, 1), (2, 2, 2), (8, 5, 5)]}
    assert GridSearchCV(pipeline, grid, cv=KFold(3)).fit(x, y).best_params_ == {"holrr__rank": (2, 2, 2)}


def test_a_clone_has_the_settings_but_not_the_fit(fields):
    model = dr.HOLRR({"lat": 2}, cv=3).fit(*fields)
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(ValueError, match="not fitted"):
        clone(model).predict(fields[0])
