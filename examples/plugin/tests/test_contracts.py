from itrplatform import testing


def test_learner():
    testing.check_learner("segments", allow_pickle=False)


def test_propensity_model():
    testing.check_propensity_model("cells")


def test_metric():
    testing.check_metric("gain_per_treated")
    testing.check_metric("top_heavy_qini")


def test_connector():
    def store(frame, folder):
        frame.to_feather(folder / "trial.feather")
        return folder / "trial.feather"

    testing.check_connector(store)
