from contextlib import ExitStack, closing

import pytest

from tests.faults.cluster import Cluster
from tests.service.backends import Postgres, Redis


@pytest.fixture(scope="module", params=["embedded", "scaled"])
def shared_cluster(request, tmp_path_factory):
    with ExitStack() as stack:
        kinds = (Postgres, Redis) if request.param == "scaled" else ()
        backends = [stack.enter_context(closing(kind())) for kind in kinds]
        yield stack.enter_context(closing(Cluster(tmp_path_factory.mktemp(request.param), *backends)))


@pytest.fixture
def cluster(shared_cluster):
    """A server and one idle worker."""
    shared_cluster.restore()
    yield shared_cluster
    shared_cluster.check_output()
