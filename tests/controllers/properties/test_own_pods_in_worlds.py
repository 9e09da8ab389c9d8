"""Some of the worlds of `python -m loadtest.sharing --own-pods`."""

import pytest

from loadtest.sharing.trial import try_world


@pytest.mark.slow
def test_sharing_holds_in_random_worlds_with_own_pods():
    results = [try_world(seed, own_pods=True) for seed in range(25)]
    assert [str(each) for each in results if each.kind] == []
    assert any(each.exercised["own pods evicted"] for each in results)
