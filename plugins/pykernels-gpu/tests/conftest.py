from dataclasses import replace

import pytest
from pykernels_gpu.adapter import open_adapter


@pytest.fixture
def gpu():
    """Without an adapter the tests fail, so that a missing driver cannot pass for success."""
    return open_adapter().gpu


@pytest.fixture
def restrict(monkeypatch):
    """Makes the adapter claim less than it has."""
    adapter = open_adapter()
    return lambda **limits: monkeypatch.setattr(adapter, "gpu", replace(adapter.gpu, **limits))
