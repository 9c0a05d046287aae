"""Run the first 60 seeds of the differential test."""

import pytest
from differential import check_seed

N_SEEDS_PER_TEST = 30


@pytest.mark.parametrize("first_seed", [0, N_SEEDS_PER_TEST])
def test_selector_matches_naive_reference(first_seed):
    methods = [check_seed(seed) for seed in range(first_seed, first_seed + N_SEEDS_PER_TEST)]
    n_skipped = methods.count(None)
    assert n_skipped <= 12
    assert "exact" in methods
