"""Contract checks for a plugin's author. Call one from a test; it names every broken clause."""

from itrplatform.testing.connectors import check_connector
from itrplatform.testing.contract import ContractError
from itrplatform.testing.learners import check_learner
from itrplatform.testing.metrics import check_metric
from itrplatform.testing.models import check_model
from itrplatform.testing.propensity import check_propensity_model

__all__ = [
    "ContractError",
    "check_connector",
    "check_learner",
    "check_metric",
    "check_model",
    "check_propensity_model",
]
