"""JUMAR_SEEDS=0:20000 runs that range of graphs in place of the usual few."""

import os

import pytest
from helpers import cli
from random_graphs.check import Setting, check, fault_of, generate

SEEDS = range(*map(int, os.environ.get("JUMAR_SEEDS", "0:200").split(":")))


@pytest.fixture(scope="module")
def simd_targets():
    """Asked for a target that it lacks, Jumar lists those that it has."""
    refusal = cli("demo", env=os.environ | {"JUMAR_SIMD": "none"}, status=1).stderr
    targets = refusal.split("has only:")[1].splitlines()[0].split()
    assert targets
    return targets


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_every_plan_agrees_with_the_reference(seed, simd_targets):
    if fault := check(seed, simd_targets):
        pytest.fail(fault, pytrace=False)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_tolerance_is_too_tight_for_half_precision():
    halved = Setting({"device": "sim:910b2", "precision": "fp16"})
    faults = [fault_of(generate(seed), halved) or "" for seed in range(40)]
    assert sum("wrong" in fault for fault in faults) >= 10
