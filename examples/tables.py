"""The examples' tables: made up by default, or cut from a public file that README.md credits.

usage: python examples/tables.py

That writes the made-up files that the manual uses into the current folder.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd


def lenders(path=None, rows=3000):
    """A bank knows who defaulted, and a bureau how the same people repay other lenders."""
    if path:
        people = pd.read_csv(path).rename(
            columns={"ID": "customer", "default payment next month": "defaulted"}
        )
        at_bureau = list(people.filter(like="PAY_"))
    else:
        random = np.random.default_rng(0)
        strain = random.normal(size=rows)  # which nobody records
        people = pd.DataFrame(
            {
                "customer": [f"C{number:04d}" for number in range(rows)],
                "age": random.integers(20, 70, rows),
                "income": random.lognormal(10.5 - 0.15 * strain, 0.4).round(-2),
                "housing": random.choice(["own", "rent", "family"], rows),
                "late_payments": random.poisson(np.exp(0.7 * strain)),
                "credit_used": (0.45 + 0.15 * strain + random.normal(0, 0.1, rows)).round(2),
            }
        )
        people["credit_used"] = people.credit_used.clip(0, 1)
        risk = -1.8 + 1.5 * strain + 0.6 * (people.housing == "rent") - 0.02 * (people.age - 45)
        people["defaulted"] = _happens(risk, random)
        at_bureau = ["late_payments", "credit_used"]
    return {
        "bank": people.drop(columns=at_bureau).sample(frac=0.95, random_state=1),
        "bureau": people[["customer", *at_bureau]].sample(frac=0.95, random_state=2),
    }


def accounts(path=None, rows=8000):
    """Three parties know the same account holders. The bank has flagged about one in fifty."""
    random = np.random.default_rng(0)
    if path:  # no laundering in it: a real table, with its label thinned until it is as rare
        people = pd.read_csv(path, sep=";").drop(columns="duration")
        people = people[(people.y == "no") | (random.random(len(people)) < 0.15)]
        people = people.assign(flagged=1 * (people.y == "yes")).drop(columns="y")
        at_network, at_registry = ["contact", "day", "month"], ["pdays", "previous", "poutcome"]
    else:
        flagged = 1 * (random.random(rows) < 0.02)
        people = pd.DataFrame(
            {
                "flagged": flagged,
                "cash_deposits": random.poisson(2 + flagged),
                "years_open": random.exponential(8 - 3 * flagged).round(1),
                "senders": random.poisson(4 + 3 * flagged),
                "hours_held": random.lognormal(4.5 - flagged).round(),
                "companies": random.poisson(0.3 + 1.2 * flagged),
            }
        )
        at_network, at_registry = ["senders", "hours_held"], ["companies"]
    people["holder"] = [f"H{number:05d}" for number in range(len(people))]
    return {
        "bank": people.drop(columns=at_network + at_registry),
        "network": people[["holder", *at_network]],
        "registry": people[["holder", *at_registry]],
    }


def hospitals(folder=None):
    """The same columns about other patients. The hospitals differ in how many are ill."""
    if folder:
        return {path.stem: _heart(path) for path in sorted(Path(folder).glob("*.csv"))}
    random, tables = np.random.default_rng(0), {}
    for name, rows, base in (("north", 600, -2.0), ("south", 300, -0.7), ("west", 200, 0.5)):
        patients = pd.DataFrame(
            {
                "patient": [f"{name}-{number}" for number in range(rows)],
                "age": random.integers(30, 90, rows),
                "sex": random.choice(["f", "m"], rows),
                "smoker": random.choice(["no", "yes"], rows, p=[0.7, 0.3]),
                "pressure": random.normal(135, 18, rows).round(),
                "cholesterol": random.normal(5.5, 1, rows).round(1),
            }
        )
        risk = base + 0.05 * (patients.age - 60) + 0.04 * (patients.pressure - 135)
        risk += 1.0 * (patients.smoker == "yes") + 0.4 * (patients.cholesterol - 5.5)
        patients["ill"] = _happens(risk, random)
        tables[name] = patients.assign(
            cholesterol=patients.cholesterol.mask(random.random(rows) < 0.1)
        )
    return tables


def census(path=None, rows=30_000):
    """Three regions' residents, and whether each has a high income."""
    if path:
        people = pd.read_csv(path, skipinitialspace=True)
        people = people.rename(columns={"education-num": "schooling", "hours-per-week": "hours"})
        people["high_income"] = 1 * (people.income == ">50K")
        people = people[["age", "schooling", "hours", "sex", "high_income"]]
    else:
        random = np.random.default_rng(0)
        people = pd.DataFrame(
            {
                "age": random.integers(18, 80, rows),
                "schooling": random.binomial(15, 0.6, rows) + 1,
                "hours": random.normal(38, 10, rows).clip(1, 99).round(),
                "sex": random.choice(["female", "male"], rows),
            }
        )
        risk = 0.5 * (people.schooling - 11) + 0.05 * (people.hours - 40)
        people["high_income"] = _happens(risk - ((people.age - 50) / 18) ** 2, random)
    return {name: people[start::3] for start, name in enumerate(("north", "south", "west"))}


def trial(path=None, rows=300):
    """Three centres' patients: the days that each was followed, and whether that ended in death."""
    if path:
        source = pd.read_csv(path).dropna(subset="inst")
        patients = pd.DataFrame({"days": source.time, "died": source.status - 1})
        centre = source.inst % 3
    else:
        random = np.random.default_rng(0)
        lived, followed = random.exponential(400, rows), random.uniform(100, 1100, rows)
        days = np.ceil(np.minimum(lived, followed))
        patients = pd.DataFrame({"days": days, "died": 1 * (lived < followed)})
        centre = patients.index % 3
    return {f"centre{number:.0f}": own for number, own in patients.groupby(centre)}


def manual(rows=3000):
    """By file name, the tables of the manual's examples."""
    bank, bureau = lenders(rows=rows).values()
    wards = hospitals()
    return {
        "bank.csv": bank[100:],
        "applicants.csv": bank[:100].drop(columns="defaulted"),
        "bureau.csv": bureau,
        **{f"{name}.csv": patients[60:] for name, patients in wards.items()},
        **{f"{name}-test.csv": patients[:60] for name, patients in wards.items()},
        "new.csv": wards["north"][:60].drop(columns="ill"),
    }


def _happens(log_odds, random):
    return 1 * (log_odds + random.logistic(size=len(log_odds)) > 0)


def _heart(path):
    source = pd.read_csv(path, na_values="?")
    return pd.DataFrame(
        {
            "patient": [f"{path.stem}-{number}" for number in source.index],
            "age": source.age,
            "sex": source.sex.map({0: "f", 1: "m"}),
            "pain": source.cp.map({1: "typical", 2: "atypical", 3: "other", 4: "absent"}),
            "top_pulse": source.thalach,
            "angina": source.exang,
            "st_depression": source.oldpeak,
            "ill": 1 * (source.num > 0),
        }
    )


if __name__ == "__main__":
    files = manual()
    if taken := [name for name in files if Path(name).exists()]:
        sys.exit(f"Error: {taken[0]} exists. Run this in an empty folder.")
    for name, table in files.items():
        table.to_csv(name, index=False)
    print("Wrote", ", ".join(files))
