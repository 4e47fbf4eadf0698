from ipaddress import ip_address

import pytest

from fumehood import Policy, PolicyError
from fumehood.policies.hosts import Destination, HostList, is_public
from fumehood.policies.secret_hosts import unsendable_secrets


@pytest.mark.parametrize(
    ("entry", "matches", "others"),
    [
        ("Example.COM.", "example.com:80 EXAMPLE.com.:443", "example.com:22 a.example.com:80"),
        ("*.example.com", "a.example.com:443 a.b.example.com:80", "example.com:80 aexample.com:80"),
        ("example.com:22", "example.com:22", "example.com:443 example.com.test:22"),
        ("example.com:*", "example.com:1 example.com:65535", "example.org:1"),
        ("*", "example.com:443", "example.com:22 192.0.2.1:443 [::1]:80"),
        ("10.0.0.0/8:5432", "10.1.2.3:5432 [::ffff:10.0.0.1]:5432", "11.0.0.1:5432 10.0.0.1:80"),
        ("[fd00::1]:8", "[fd00:0::1]:8", "[fd00::2]:8"),
        ("fd00::/8", "[fd00::1]:443", "10.0.0.1:443"),
    ],
)
def test_matching(entry, matches, others):
    hosts = HostList([entry])
    assert all(Destination.parse(text) in hosts for text in matches.split())
    assert not any(Destination.parse(text) in hosts for text in others.split())


@pytest.mark.parametrize(
    "entry",
    [
        *("https://example.com", "example.com/path", "a.*.com", "*example.com", "a b", "a..b"),
        *("example.com:0", "example.com:99999", "example.com:", "me@example.com", "bücher.test"),
        *("2130706433", "0x7f.1", "127.1", "010.0.0.1", "*.10.0.0.1", "10.0.0.1/8", "fe80::1%lo"),
    ],
)
def test_a_bad_entry_is_explained(entry):
    with pytest.raises(PolicyError, match=r"network\.allow.*is not a host.*Write it like"):
        Policy(network={"allow": [entry]})


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.169.254", "0.0.0.0"),
        *("0.1.2.3", "100.64.0.1", "224.0.0.1", "240.0.0.1", "255.255.255.255", "192.0.0.192"),
        *("198.18.0.1", "168.63.129.16", "::", "::1", "fc00::1", "fe80::1", "fec0::1", "ff0e::1"),
        *("::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1", "64:ff9b:1::1", "2002:a00:1::"),
        "2001::1",
    ],
)
def test_not_public(address):
    assert not is_public(ip_address(address))


@pytest.mark.parametrize("address", ["8.8.8.8", "2600::1", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"])
def test_public(address):
    assert is_public(ip_address(address))


@pytest.mark.parametrize(
    ("one", "other", "is_sendable"),
    [
        ("example.com", "EXAMPLE.com.:443", True),
        ("example.com:*", "example.com:8443", True),
        ("*.example.com", "a.example.com b.test", True),
        ("*.example.com", "*.a.example.com", True),
        ("*", "*.example.com", True),
        ("10.0.0.0/8", "10.0.0.5", True),
        ("example.com", "example.com:8443", False),
        ("example.com", "*.example.com", False),
        ("*.example.com", "*.aexample.com", False),
        ("*", "10.0.0.5", False),
        ("0.0.0.0/0", "::/0", False),
        ("example.com", "", False),
    ],
)
def test_a_secret_needs_one_host_that_is_allowed(one, other, is_sendable):
    for allow, hosts in ((one, other), (other, one)):
        secrets = {"A": {"from_env": "B", "hosts": hosts.split()}}
        policy = Policy(network={"allow": allow.split()}, secrets=secrets)
        assert unsendable_secrets(policy) == ([] if is_sendable else ["A"])
