"""The picture that `pham.py` and `honours.py` share."""

import numpy as np
from matplotlib.figure import Figure


def true_against_estimated(panels, path):
    """`panels[effect]` holds the true effects and, by model, the estimated ones. A row an effect."""
    figure = Figure(figsize=(8, 3.8 * len(panels)), layout="constrained")
    rows = figure.subplots(len(panels), 2, sharex="row", sharey="row", squeeze=False)
    for row, (effect, (true, estimates)) in zip(rows, panels.items(), strict=True):
        row[0].set_ylabel("Estimated effect")
        for axes, (model, estimated) in zip(row, estimates.items(), strict=True):
            error = np.sqrt(np.mean((estimated - true) ** 2))
            print(f"{effect}, {model}: RMSE {error:.3f}")
            axes.scatter(true, estimated, s=4, alpha=0.25, linewidths=0)
            axes.axline((true.mean(), true.mean()), slope=1, color="black", linewidth=0.8)
            axes.set(title=f"{effect}\n{model}, RMSE {error:.2f}", xlabel="True effect")
    figure.savefig(path, dpi=110)
    print(f"The picture is in {path}.")
