"""Seeded results match the digests in golden.json."""

import json

import pytest

from tests import golden

EXPECTED_DIGESTS = json.loads(golden.DIGEST_PATH.read_text())


@pytest.mark.parametrize("name", golden.CALLS)
def test_seeded_values_have_not_changed(name):
    assert golden.compute_digest(name) == EXPECTED_DIGESTS[name]
