"""Models as scikit-learn estimators."""

from qtlc.api.estimators.classifier import Classifier
from qtlc.api.estimators.loading import load_model
from qtlc.api.estimators.regressor import Regressor

__all__ = ["Classifier", "Regressor", "load_model"]
