import numpy as np

import itrplatform as itr


def padded(values: itr.Floats) -> itr.Floats:
    """A study may have no features, and a scikit-learn tree needs at least one."""
    return np.column_stack([values, np.zeros(len(values))])
