import mlflow

# docs/mlflow.md lists what the lowest version that we declare does differently.
LOWEST = mlflow.__version__.startswith("3.1.")
STRAY = {"mlruns"} if LOWEST else set()
