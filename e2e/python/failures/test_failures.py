"""The SDK returns some statuses as results. No failure may have one of those."""

import os
import uuid

import pytest
from e2b import Sandbox, Template, Volume

from support import sh


def holding_a_file(create, **options):
    volume = Volume.create(str(uuid.uuid4()))
    volume.write_file("/held", "old")
    sandbox = create(volume_mounts={"/data": volume.name}, **options)
    sh(sandbox, "exec 3</data/held; sleep 1000 >/dev/null 2>&1 &")
    return volume, sandbox


def test_a_pause_that_fails_is_not_already_paused(create):
    volume, sandbox = holding_a_file(create)
    volume.write_file("/held", "new")
    assert sh(sandbox, "cat /data/held") == "new"
    with pytest.raises(Exception, match="keeps running"):
        sandbox.pause()
    assert sandbox.is_running()
    assert sandbox.pause(keep_memory=False)
    assert not sandbox.pause()


def test_a_wake_that_fails_is_no_answer(create):
    volume, sandbox = holding_a_file(create, lifecycle={"on_timeout": "pause", "auto_resume": True})
    sandbox.pause()
    volume.remove("/held")
    for call in (
        sandbox.is_running,
        lambda: sandbox.files.make_dir("/tmp/new"),
        lambda: sandbox.files.exists("/tmp"),
        lambda: sandbox.commands.kill(1),
    ):
        with pytest.raises(Exception, match="no longer there"):
            call()


def test_a_refused_key_is_not_a_template_that_exists():
    with pytest.raises(Exception, match="admin's key"):
        Template.exists("nothing", api_key=os.environ["CUBBY_TEST_LIMITED_KEY"])
    assert not Template.exists("nothing")


def test_a_project_that_is_not_found_is_not_a_sandbox_that_is_gone(create):
    sandbox = create()
    with pytest.raises(Exception, match="project"):
        Sandbox.kill(sandbox.sandbox_id, headers={"X-Cubby-Project": "typo"})
    assert sandbox.kill()
    assert not sandbox.kill()
