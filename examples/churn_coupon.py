"""From a warehouse's assignments and events to a churn-coupon policy. The data are simulated.

The coupon takes $2 off each of the next six bills, so it costs most for the customers who stay anyway.
"""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd

import itrplatform as itr

# One row a customer. Events from before the assignment, or after the export, do not count.
QUERY = """
select a.customer, a.assigned_on, a.coupon, a.tenure, a.usage, a.complaints, a.price,
       count(case when e.kind = 'cancelled' then 1 end) > 0 as churned,
       (julianday(coalesce(min(case when e.kind = 'cancelled' then e.day end), '2026-12-31'))
        - julianday(a.assigned_on)) / 30 as months,
       coalesce(sum(case when e.kind = 'discount' then e.amount end), 0) as discounts
from assignments a
left join events e on e.customer = a.customer and e.day between a.assigned_on and '2026-12-31'
group by a.customer
"""


def fill_warehouse(customers=6_000):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(customers, 4)), columns=["tenure", "usage", "complaints", "price"])
    start = pd.Series(pd.Timestamp("2025-09-01") + pd.to_timedelta(rng.integers(270, size=customers), "D"))
    offered = rng.random(customers) < np.where(start < "2025-12-01", 0.2, 0.5)
    rate = 0.07 * np.exp(0.3 * rows.complaints - 0.5 * rows.tenure + offered * (-0.2 - 0.6 * rows.price))
    end = start + pd.to_timedelta(np.ceil(30 * rng.exponential(1 / rate).clip(max=100)), "D")
    events = [pd.DataFrame({"kind": "cancelled", "day": end})]
    for bill in (start + pd.Timedelta(days=30 * month) for month in range(1, 7)):
        events.append(pd.DataFrame({"kind": "discount", "day": bill[offered & (bill < end)], "amount": 2.0}))
    rows = rows.assign(assigned_on=start.astype(str), coupon=np.where(offered, "coupon", "none"))
    with closing(sqlite3.connect("warehouse.db")) as database:
        for name, table in {"assignments": rows, "events": pd.concat(events).astype({"day": str})}.items():
            table.to_sql(name, database, if_exists="replace", index_label="customer")


if __name__ == "__main__":
    fill_warehouse()
    study = itr.Study(
        {"name": "sql", "url": "sqlite:///warehouse.db", "query": QUERY},
        id="customer",
        treatment="coupon",
        control="none",
        design="randomized",
        time="assigned_on",
        outcome="months",
        event="churned",
        horizon=12,
        value=15,  # the margin on a month
        spent="discounts",
        features=["tenure", "usage", "complaints", "price"],
        population=200_000,
        currency="$",
    )
    result = itr.run(study, repeats=1, budgets=[{"spend": 400_000}], tracking=False)
    print(result)
    result.policy().save("churn-coupon")
