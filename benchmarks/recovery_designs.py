"""The simulated designs of `recovery.py`.

In every design the first features are relevant, and all others are independent of them and of y.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from datasets import Dataset, load_dataset
from numpy.random import Generator
from scipy.special import expit


class Problem(NamedTuple):
    """A dataset whose first `n_relevant` features are the relevant ones."""

    dataset: Dataset
    n_relevant: int


def make_regression(X: np.ndarray | pd.DataFrame, signal: np.ndarray, rng: Generator) -> Dataset:
    """Add standard normal noise to `signal`."""
    return Dataset(
        pd.DataFrame(X).rename(columns=str), signal + rng.normal(size=len(X)), None, False
    )


def make_classification(
    X: np.ndarray | pd.DataFrame, logits: np.ndarray, rng: Generator
) -> Dataset:
    """Draw binary labels with the log-odds `logits`."""
    y = (rng.random(len(X)) < expit(logits)).astype(int)
    return Dataset(pd.DataFrame(X).rename(columns=str), y, None, True)


def make_linear(shape: tuple[int, int], coef: np.ndarray, rng: Generator) -> Problem:
    X = rng.normal(size=shape)
    return Problem(make_regression(X, X[:, : len(coef)] @ coef, rng), len(coef))


def make_logistic(
    shape: tuple[int, int], coef: np.ndarray, intercept: float, rng: Generator
) -> Problem:
    X = rng.normal(size=shape)
    return Problem(make_classification(X, intercept + X[:, : len(coef)] @ coef, rng), len(coef))


def make_additive(rng: Generator) -> Problem:
    X = rng.normal(size=(400, 40))
    terms = [
        np.sin(1.5 * X[:, 0]),
        np.square(X[:, 1]),
        np.abs(X[:, 2]),
        X[:, 3] > 0.5,
        np.exp(X[:, 4] / 2),
        np.maximum(X[:, 5], 0),
    ]
    signal = 0.3 * sum(term / np.std(term) for term in terms)
    return Problem(make_regression(X, signal, rng), len(terms))


def make_friedman(rng: Generator) -> Problem:
    X = rng.random((200, 50))
    signal = (
        10 * np.sin(np.pi * X[:, 0] * X[:, 1])
        + 20 * np.square(X[:, 2] - 0.5)
        + 10 * X[:, 3]
        + 5 * X[:, 4]
    )
    return Problem(make_regression(X, signal / 4, rng), 5)


def make_interactions(rng: Generator) -> Problem:
    """Two pure interactions, whose features have no marginal effect."""
    X = rng.normal(size=(600, 20))
    signal = 0.8 * X[:, 0] * X[:, 1] + 0.8 * np.sign(X[:, 2] * X[:, 3])
    return Problem(make_regression(X, signal, rng), 4)


def make_correlated_noise(rng: Generator) -> Problem:
    """The irrelevant features form blocks of ten, with a correlation of 0.8 within each."""
    latent = rng.normal(size=(300, 10)).repeat(10, axis=1)
    noise = np.sqrt(0.8) * latent + np.sqrt(0.2) * rng.normal(size=latent.shape)
    relevant = rng.normal(size=(300, 6))
    signal = relevant @ np.linspace(0.45, 0.2, 6)
    return Problem(make_regression(np.c_[relevant, noise], signal, rng), 6)


def make_mixed_types(rng: Generator) -> Problem:
    """Categorical, binary, skewed and incomplete features, in equal numbers."""
    n_samples = 600
    columns = []
    for _ in range(8):
        columns += [
            pd.Series(rng.integers(6, size=n_samples), dtype="category"),
            pd.Series(rng.random(n_samples) < 0.2, dtype=float),
            pd.Series(rng.lognormal(size=n_samples)),
            pd.Series(rng.normal(size=n_samples)).mask(rng.random(n_samples) < 0.2),
        ]
    X = pd.concat(columns, axis=1)
    signal = 0.22 * sum(compute_effect(X[column], rng) for column in range(8))
    return Problem(make_regression(X, signal, rng), 8)


def compute_effect(column: pd.Series, rng: Generator) -> np.ndarray:
    """Return a standardized effect: random per category, or else linear in the ranks."""
    if column.dtype == "category":
        effect = rng.normal(size=len(column.cat.categories) + 1)[column.cat.codes]
    else:
        effect = rng.choice([-1, 1]) * column.rank(pct=True).fillna(0.5).to_numpy()
    return (effect - effect.mean()) / effect.std()


@cache
def load_real_features(name: str) -> pd.DataFrame:
    """Load the features of a public dataset whose most common value has under 90% of the rows."""
    X = load_dataset(name, None).X
    top_fractions = X.apply(lambda column: column.value_counts(normalize=True, dropna=False).max())
    return X.loc[:, top_fractions < 0.9]


def plant_target(
    name: str, n_samples: int, effect_size: float, is_classification: bool, rng: Generator
) -> Problem:
    """Plant a target on six real features.

    The other features come from other rows, so they keep their distributions and their dependence
    on each other, but are independent of the relevant ones.
    """
    X = load_real_features(name)
    X = X.iloc[:, rng.permutation(X.shape[1])]
    relevant = X.iloc[rng.permutation(len(X))[:n_samples], :6].reset_index(drop=True)
    noise = X.iloc[rng.permutation(len(X))[:n_samples], 6:].reset_index(drop=True)
    signal = effect_size * sum(compute_effect(relevant[column], rng) for column in relevant)
    make_dataset = make_classification if is_classification else make_regression
    return Problem(make_dataset(pd.concat([relevant, noise], axis=1), signal, rng), 6)


NO_EFFECTS = np.empty(0)
DESIGNS: dict[str, Callable[[Generator], Problem]] = {
    "linear": partial(make_linear, (300, 50), np.linspace(0.45, 0.15, 8)),
    "additive": make_additive,
    "friedman": make_friedman,
    "interactions": make_interactions,
    "wide": partial(make_linear, (120, 1500), np.linspace(1, 0.6, 5)),
    "rare_class": partial(make_logistic, (1500, 40), np.linspace(0.7, 0.35, 6), -3.5),
    "weak_effects": partial(make_linear, (1500, 100), np.full(40, 0.1)),
    "correlated_noise": make_correlated_noise,
    "noise": partial(make_linear, (400, 20), NO_EFFECTS),
    # The designs below were not used to tune any constant.
    "binary": partial(make_logistic, (400, 60), np.linspace(0.9, 0.4, 6), 0),
    "mixed_types": make_mixed_types,
    "planted_cells": partial(plant_target, "cells", 400, 0.3, False),
    "planted_ames": partial(plant_target, "ames", 500, 0.25, False),
    "planted_attrition": partial(plant_target, "attrition", 700, 0.45, True),
    "noise_binary": partial(make_logistic, (150, 200), NO_EFFECTS, 0),
}
