import signal

import pytest

from tests.support.model import ScriptedModel
from tests.support.shoal import Shoal

# A shell's background job ignores SIGINT, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    with ScriptedModel() as model, Shoal(folder / "home", folder / "project", model) as driver:
        driver("up")
        yield driver


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server
    assert not server.faults


@pytest.fixture
def shoal(shared_daemon, model, tmp_path):
    """A project and a model of its own, on the daemon that the tests share."""
    yield Shoal(shared_daemon.home, tmp_path / "project", model)
    shared_daemon.unload_all()  # dozens of idle actors would take a core from the tests that follow
    assert "Traceback" not in shared_daemon.home.joinpath("daemon.log").read_text()


@pytest.fixture
def own_shoal(model, tmp_path):
    """With a daemon of its own, to kill or to set up another way."""
    with Shoal(tmp_path / "home", tmp_path / "project", model) as driver:
        yield driver
