import itrplatform as itr

LINE = {"name": "dr", "model": "linear"}
QUICK = {"outcome_model": "linear", "tracking": False}


def run(study, learners=LINE, **options):
    return itr.run(study, learners, **QUICK | {"repeats": 1, "metrics": []} | options)


def evaluate(study, **options):
    return itr.evaluate(study, **QUICK | options)


def row(result, metric, **labels):
    """The one row with these labels. Unless they say otherwise, it is of the outcome and has no budget."""
    table = result.table()
    for name, label in (
        {"metric": metric, "outcome": result.settings["outcome"], "budget": None} | labels
    ).items():
        table = table[table[name].isna() if label is None else table[name] == label]
    (found,) = table.itertuples()
    return found


def near(found, truth):
    return abs(found.estimate - truth) < 3 * found.std_error
