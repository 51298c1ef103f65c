import numpy as np
import pytest
import samebit
import torch
from helpers import assert_same_bits, seeded


@pytest.fixture(autouse=True)
def store(tmp_path):
    with samebit.configure(store=tmp_path / "store", mode="off") as settings:
        yield settings.store


def records(store):
    return list(store.glob("tuning/*/*.json"))


def test_a_block_restores_the_settings_even_after_an_error(tmp_path):
    before = samebit.configure()
    with samebit.configure(mode="frozen", contracts="fma") as outer:
        assert (outer.store, outer.mode, outer.contracts) == (before.store, "frozen", "fma")
        with pytest.raises(KeyError), samebit.configure(store=tmp_path / "other", first_use_budget=0.5) as inner:
            raise KeyError
        assert (inner.store, inner.mode, inner.first_use_budget) == (tmp_path / "other", "frozen", 0.5)
        assert samebit.configure() == outer
    assert samebit.configure() == before


def test_a_plain_call_lasts_and_none_gives_way_to_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMEBIT_MODE", "first_use")
    monkeypatch.chdir(tmp_path)
    samebit.configure(mode="frozen", store="relative")
    assert (samebit.configure().mode, samebit.configure().store) == ("frozen", tmp_path / "relative")
    assert samebit.configure(mode=None).mode == "first_use"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"mode": "eager"}, "'off', 'first_use' or 'frozen'"),
        ({"contracts": "fmaa"}, "holds 'fmaa'"),
        ({"first_use_budget": -1}, "0 or more"),
        ({"first_use_budget": float("nan")}, "0 or more"),
        ({"store": ""}, "empty"),
        ({"store": __file__}, "not a folder"),
    ],
)
def test_a_bad_setting_changes_nothing(setting, message):
    before = samebit.configure()
    with pytest.raises(samebit.BadInput, match=message):
        samebit.configure(**{"mode": "frozen", **setting})
    assert samebit.configure() == before


def test_first_use_stores_what_frozen_needs(device, store):
    x, weight = seeded(4, 64, device=device), seeded(48, 64, seed=1, device=device)
    untuned = samebit.linear(x, weight)
    assert not records(store)
    with samebit.configure(mode="frozen"), pytest.raises(samebit.Unsupported, match="frozen.*n=48 k=64"):
        samebit.linear(x, weight)
    with samebit.configure(mode="first_use", first_use_budget=60):
        assert_same_bits(samebit.linear(x, weight), untuned)
    assert len(records(store)) == 1
    with samebit.configure(mode="frozen"):
        assert_same_bits(samebit.linear(x, weight), untuned)


def test_the_policy_refuses_other_arithmetic():
    x = seeded(4, 32, dtype=torch.bfloat16)
    allowed = samebit.linear(x, x, contract="mma-hopper")
    with samebit.configure(contracts="fma"):
        assert samebit.linear(np.ones((1, 8), np.float32), np.ones((1, 8), np.float32)) == 8
        with pytest.raises(samebit.Unsupported, match="outside the policy 'fma'"):
            samebit.linear(x, x, contract="mma-hopper")
    assert_same_bits(samebit.linear(x, x, contract="mma-hopper"), allowed)
