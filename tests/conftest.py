import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

SLOW_FOLDERS = ("faults", "journeys")


def pytest_configure(config):
    # Two processes that compile into one numba cache can corrupt it, and `import dcor` then aborts for good.
    worker = os.environ.get("PYTEST_XDIST_WORKER", "main")
    os.environ["NUMBA_CACHE_DIR"] = str(config.rootpath / ".pytest_cache" / "numba" / worker)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(error):
    # If one worker collects the tests and the others die collecting, xdist runs none and reports success.
    if error:
        pytest.exit(f"a test worker died: {error}", returncode=pytest.ExitCode.TESTS_FAILED)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in SLOW_FOLDERS:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def own_share_of_the_cores():
    """numba, which the `dcor` package uses, raises torch's thread count, and parallel tests then crawl."""
    yield
    if (torch := sys.modules.get("torch")) and (threads := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        torch.set_num_threads(int(threads))


@pytest.fixture(scope="session")
def shared_data():
    """Real images, which are not part of the repository."""
    if not (folder := os.environ.get("DCORLAB_TEST_DATA")):
        pytest.skip("needs real images: name their folder in DCORLAB_TEST_DATA")
    return Path(folder).resolve(strict=True)


@pytest.fixture(scope="session")
def job_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def run_job(tmp_path_factory, job_cache):
    """Run a spec in this process, as `dcorlab run` does."""
    from dcorlab.jobs.local import run

    def run_job(spec, out=None):
        return run(spec, out or tmp_path_factory.mktemp("job"), cache=job_cache)

    return run_job
