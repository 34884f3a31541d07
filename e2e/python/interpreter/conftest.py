"""The suite's sandboxes come from the interpreter's own SDK and template."""

import pytest
from e2b_code_interpreter import Sandbox

from support import HOUR


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox.create(timeout=HOUR, envs={"FOO": "bar"}) as shared:
        yield shared


@pytest.fixture
def create():
    made = []

    def create_one(**options):
        made.append(Sandbox.create(**{"timeout": HOUR, **options}))
        return made[-1]

    yield create_one
    for one in made:
        one.kill()


@pytest.fixture
def run(sandbox):
    """Runs a cell that must succeed."""

    def run_cell(code, on=sandbox, **options):
        execution = on.run_code(code, **options)
        assert execution.error is None, execution.error
        return execution

    return run_cell


@pytest.fixture
def printed(run):
    return lambda code, **options: "".join(run(code, **options).logs.stdout)


@pytest.fixture
def abandon(sandbox):
    """Hangs up on a cell once it has printed something."""

    class HangUp(Exception):
        pass

    def hang_up(_):
        raise HangUp

    def abandon_cell(code, on=sandbox, **options):
        with pytest.raises(HangUp):
            on.run_code(code, on_stdout=hang_up, **options)

    return abandon_cell
