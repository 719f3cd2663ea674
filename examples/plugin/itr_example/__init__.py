"""The plugin's hooks. Each imports its own module, so that the `itr` command starts quickly."""

from itrplatform import Register, hookimpl


@hookimpl
def register_learners(register: Register) -> None:
    from itr_example.learner import Segments

    register(Segments)


@hookimpl
def register_propensity_models(register: Register) -> None:
    from itr_example.propensity import Cells

    register(Cells)


@hookimpl
def register_metrics(register: Register) -> None:
    from itr_example.metric import GainPerTreated, TopHeavyQini

    register(GainPerTreated, TopHeavyQini)


@hookimpl
def register_connectors(register: Register) -> None:
    from itr_example.connector import Feather

    register(Feather)
