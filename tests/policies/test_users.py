"""Finding a user in account files, and giving a spec the image's own."""

from dataclasses import replace

import pytest

from fumehood import Policy, StartError, UnknownUserError, UsageError
from fumehood.policies.compile import compile_policy
from fumehood.policies.facts import HostFacts
from fumehood.policies.spec import Bind, User
from fumehood.policies.users import find_user, with_image_user

PASSWD = """\
# old:x:5:5::/old:/bin/sh
broken
odd:x:²:1::/:/bin/sh
root:x:0:0:root:/root:/bin/sh
ann:x:1000:100:Ann:/home/ann:/bin/sh
ann:x:1001:100:a second line:/elsewhere:/bin/sh
far:x:100000:100::/:/bin/sh
"""
GROUP = "users:x:100:\nsudo:x:27:bob,ann\nannex:x:28:anne\nfar:x:100000:ann\n"
ANN = User(1000, 100, "ann", "/home/ann", (100, 27))
FACTS = HostFacts("x86_64", 501, 20, "/home/me")


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("ann", ANN),
        ("1000", ANN),
        ("ann:sudo", replace(ANN, gid=27, groups=())),
        ("1000:7", replace(ANN, gid=7, groups=())),
        ("77", User(77, 0, "77", "/")),
        ("77:users", User(77, 100, "77", "/")),
    ],
)
def test_a_user_is_found_as_docker_finds_it(wanted, found):
    assert find_user(wanted, PASSWD, GROUP) == found


def test_root_needs_no_account():
    assert find_user("root:root", "", "") == User(0, 0, "root", "/")


@pytest.mark.parametrize(
    ("wanted", "error", "said"),
    [
        *((name, UnknownUserError, "/etc/passwd") for name in ("bob", "# old", "odd", "-1")),
        ("ann:wheel", UnknownUserError, "no group 'wheel'"),
        *((text, UsageError, "not a user") for text in ("", ":1", "ann:")),
        *((text, UsageError, "above 65534") for text in ("far", "1:65535", "4294967295")),
    ],
)
def test_a_wrong_user_is_refused(wanted, error, said):
    with pytest.raises(error, match=said):
        find_user(wanted, PASSWD, GROUP)


def test_the_images_user_brings_its_home_unless_the_policy_needs_another():
    def adapted(policy, facts=FACTS, user="ann"):
        return with_image_user(compile_policy(policy, facts, "image"), user, PASSWD, GROUP)

    container = Policy.load("container")
    spec = adapted(container)
    assert (spec.user, spec.env["HOME"], spec.env["USER"]) == (ANN, "/home/ann", "ann")
    assert adapted(container.extended({"environment": {"set": {"HOME": "/h"}}})).env["HOME"] == "/h"
    spec = adapted(container, FACTS._replace(in_home=(Bind("/home/me/.cache", ".cache"),)))
    assert (spec.user.uid, spec.binds[0].target) == (1000, spec.env["HOME"] + "/.cache")
    assert adapted(Policy.load("privileged")).user.uid == 0
    with pytest.raises(StartError, match=r"image's own user.*no user 'bob'"):
        adapted(container, user="bob")
