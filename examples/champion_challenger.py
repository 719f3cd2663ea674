"""Champion against challenger: a new policy takes over only if a new experiment shows that it is better.

The three campaigns are simulated. Runs and policies go to MLflow; `itr ui` shows them afterwards.
"""

import itrplatform as itr

CHAMPION = "models:/offers@champion"
PROMOTE = {"register": "offers", "alias": "champion"}


def main() -> None:
    spring, summer, autumn = (itr.datasets.campaign(20_000, seed) for seed in range(3))

    # The first champion has no rival, so it needs no gate. It knows just one feature.
    first = itr.run(spring.study(features=spring.options["features"][-1:]), "dr", folds=3, tracking=PROMOTE)
    print("Spring:", *first.notes)

    # Each challenger is cross-validated on the new experiment, and the champion is scored on the same units.
    for season, campaign in (("Summer", summer), ("Autumn", autumn)):
        result = itr.run(campaign.study(), "dr", folds=3, gate={"versus": CHAMPION}, tracking=PROMOTE)
        print(f"{season}:", result.gate, *result.notes)

    customers = itr.datasets.campaign(1_000, seed=3).frame
    print(itr.load_policy(CHAMPION).assign(customers).value_counts())


if __name__ == "__main__":
    main()
