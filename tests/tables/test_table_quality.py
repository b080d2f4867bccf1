"""The recipe's defaults, against scikit-learn's networks on the tables that it ships."""

import pytest
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

from tests.tables.kit import save, train


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_the_defaults_match_scikit_learn_on_the_same_scaled_split(name):
    path = save(getattr(datasets, f"load_{name}")(as_frame=True).frame)
    trainer = train(path, "target", brief=["output=summary"])
    fitted, scored = (
        (rows.tensors[0].numpy(), rows.tensors[-1].numpy().ravel())
        for rows in map(trainer.get_input_dataset, ("train", "test"))
    )
    peer, metric, margin = MLPClassifier(max_iter=2000, random_state=0), "test_accuracy", 0.02
    if name == "diabetes":
        # Left to itself it takes thousands of epochs to reach the target's scale, and overfits.
        network = MLPRegressor(
            early_stopping=True, n_iter_no_change=30, max_iter=2000, random_state=0
        )
        peer = TransformedTargetRegressor(network, transformer=StandardScaler())
        metric, margin = "test_r2", 0.03
    expected = peer.fit(*fitted).score(*scored)
    assert trainer.metrics[metric] >= expected - margin
