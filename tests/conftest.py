import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from pykernels.errors import Error
from pykernels.plan import bands
from pykernels.program.families import Family

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("PYKERNELS_TEST_EXAMPLES", "40")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def always_chain(monkeypatch):
    """Chains every run of steps that can be chained, whatever this CPU's caches and kernels make it cost."""
    monkeypatch.setattr(bands, "_cut_cycles", lambda *_: 1e9)
    monkeypatch.setattr(bands, "RESIDENT_SHARE", 100)


@pytest.fixture(scope="session")
def models():
    """The folder of real models, which are not part of the repository."""
    folder = os.environ.get("PYKERNELS_TEST_MODELS")
    if not folder or not Path(folder).is_dir():
        pytest.skip("PYKERNELS_TEST_MODELS does not name a folder of models")
    return Path(folder)


@pytest.fixture(autouse=True, scope="session")
def built_ins_take_open_sizes():
    """Users get an exact plan where code fails on an open size. That must not hide a fault of ours."""

    def give_up(family, error):
        if not isinstance(error, Error):
            raise error

    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("PKDEBUG"):
            patch.setattr(Family, "give_up", give_up)
        yield
