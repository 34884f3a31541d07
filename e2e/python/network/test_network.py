"""The hosts that these tests name are those of network_support_test.go."""

import json
import re
import shlex
from pathlib import Path

import pytest
from e2b import ALL_TRAFFIC, AsyncSecret, CommandExitException, Secret, SecretException

from support import sh

TESTDATA = Path(__file__).parents[2] / "testdata"
POLICIES = json.loads((TESTDATA / "policies.json").read_text())


def snake_case(options):
    if not isinstance(options, dict):
        return options
    return {
        re.sub("[A-Z]", r"_\g<0>", key).lower(): value if key == "rules" else snake_case(value)
        for key, value in options.items()
    }


def assert_reach(sandbox, outcomes):
    source = (TESTDATA / "reach.py").read_text()
    command = shlex.join(["python3", "-c", source, *outcomes])
    assert json.loads(sh(sandbox, command, timeout=0)) == outcomes


def sets(value):
    return [{"transform": {"headers": {"X-Key": value}}}]


def key_at(sandbox, origin, sent="own"):
    command = ["curl", "-sS", f"-Hx-key: {sent}", f"{origin}/header/x-key?spread"]
    return sh(sandbox, shlex.join(command)).replace("~", "")


@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: policy["name"])
def test_policy(create, policy):
    assert_reach(create(**snake_case(policy["options"])), policy["reach"])


def test_an_update_cuts_an_open_connection_to_an_intercepted_host(create):
    sandbox = create(network={"rules": {"api.test": sets("k")}})
    stream = sandbox.commands.run("curl -sSN https://api.test/stream", background=True)
    tightened = {"deny_out": [ALL_TRAFFIC], "allow_out": ["open.test"]}
    with pytest.raises(CommandExitException):
        stream.wait(on_stdout=lambda _: sandbox.update_network(tightened))
    assert_reach(sandbox, {"https://open.test": "open", "https://api.test": "closed"})


def test_a_bound_secret_goes_only_to_its_hosts(create):
    secret = Secret.create("Model", "one", metadata={"cubby.hosts": "api.test, *.api.test"})
    assert secret.metadata == {"cubby.hosts": "*.api.test,api.test"}
    assert Secret.fill(secret) == Secret.fill("model")
    sandbox = create(network={"rules": {"*.api.test": sets(Secret.fill(secret))}})
    assert key_at(sandbox, "https://eu.api.test") == "one"
    assert key_at(sandbox, "https://other.test") == "own"
    assert Secret.update("model", "two", metadata={"team": "a"}).version == 2
    assert key_at(sandbox, "https://eu.api.test") == "two"
    with pytest.raises(Exception, match="may not be sent to other.test"):
        sandbox.update_network({"rules": {"other.test": sets(Secret.fill(secret))}})


def test_a_randomized_placeholder_works_only_for_those_who_send_it(create):
    secret = Secret.create("random", "value", randomized_placeholder=True)
    assert re.fullmatch(r"\$\{e2b\.secrets\.v2\.\w{40}\}", secret.placeholder)
    assert Secret.get_info("random").placeholder == secret.placeholder
    assert Secret.get_info("random", include_placeholder=False).placeholder is None
    header = f"Bearer {Secret.fill(secret)}"
    sandbox = create(network={"rules": {"api.test": sets(header)}})
    assert key_at(sandbox, "https://api.test", sent=header) == "Bearer value"
    assert key_at(sandbox, "https://api.test", sent="Bearer guess") == ""
    assert secret.placeholder not in repr(sandbox.get_info())
    with pytest.raises(Exception, match="another placeholder"):
        create(network={"rules": {"api.test": sets(Secret.fill("random"))}})


@pytest.mark.parametrize(
    ("name", "value", "metadata", "cause"),
    [
        ("a b", "value", None, "name"),
        ("v2.a", "value", None, "may not start"),
        ("a", "", None, "empty"),
        ("a", "value\n", None, "line break"),
        ("a", "v" * 16385, None, "16384"),
        ("a", "value", {"cubby.host": "api.test"}, "cubby.hosts"),
        ("a", "value", {"cubby.hosts": "https://api.test"}, "no scheme"),
        ("a", "value", {str(n): "" for n in range(33)}, "32 entries"),
    ],
    ids=range(8),
)
def test_a_bad_secret_is_refused(name, value, metadata, cause):
    with pytest.raises(SecretException, match=cause):
        Secret.create(name, value, metadata)


async def test_async_secrets():
    made = await AsyncSecret.create("async", "value")
    assert made in await AsyncSecret.list().next_items()
    assert await AsyncSecret.destroy(made.secret_id)
    assert not await AsyncSecret.exists("async")
