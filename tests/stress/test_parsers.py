"""Damaged input gets a message or a result, and never another exception."""

import random
import re

import pytest

from tests.stress.parsers import TARGETS, seeds

NUMBERS = [b"0", b"-1", b"1", b"2", b"99999999999", b"1e308", b"1e-320", b"null", b'""', b"[]"]


def damaged(data, chance):
    if (numbers := list(re.finditer(rb"(?<=[:,\[])[0-9.]+", data))) and chance.random() < 0.7:
        found = chance.choice(numbers)
        return data[: found.start()] + chance.choice(NUMBERS) + data[found.end() :]
    at = chance.randrange(len(data))
    patch = chance.choice([chance.randbytes(1), b"\xff" * 4, b"\0", b"\1", b'"'])
    return data[:at] + patch + data[at + chance.choice([0, len(patch), len(patch)]) :]


@pytest.mark.parametrize("name", TARGETS)
def test_damage_is_explained_or_harmless(name, tmp_path):
    chance, samples = random.Random(0), seeds(name, tmp_path)
    for _ in range(1000):
        TARGETS[name](damaged(damaged(chance.choice(samples), chance), chance), tmp_path)
