"""The names of the components that the core asks for when the user names none."""

LEARNER = "auto"
OUTCOME_MODEL = "blend"
EFFECT_MODEL = "blend"
POLICY_OUTCOME_MODEL = {"name": "blend", "searches": 1, "draws": 25, "max_trees": 30}
KNOWN_PROPENSITY = "design"
ESTIMATED_PROPENSITY = "blend"
CENSORING_MODEL = "logistic"
BALANCE_MODEL = "blend"
ESTIMATOR_ADAPTER = "sklearn"
SQL_LEARNER = "policy_tree"
MATCHING_LOSS = "matching_loss"
ALWAYS_REPORTED = ("ate", "pav", "gain", "share")
ABOUT_ACTIONS = ("pav", "gain", "share", "cost", "gain_sensitivity")
ABOUT_COSTS = ("cost",)
ABOUT_PAIRS = ("papd",)
METRICS = (
    "ate", "pav", "gain", "share", "cost", "pape", "papd", "aupec", "qini", "autoc", "gates",
    "heterogeneity", "rank_consistency", "calibration", "moderator", "leaf_effect",
)  # fmt: skip
REGIME_METRICS = ("pav", "gain", "share", "cost", "arm_mean", "regime_gain", "stage_gain", "matching_loss")
READOUT = ("arm_mean", "unadjusted_effect", "lift")
ABOUT_TAKE_UP = ("take_up", "complier_effect")
ABOUT_SEGMENTS = ("segment_effect", "segment_difference", "segment_gain", "segment_share")
ABOUT_FEATURES = ("projection", "gates_mean")
ABOUT_CONFOUNDING = ("sensitivity", "gain_sensitivity", "confounder_strength")
