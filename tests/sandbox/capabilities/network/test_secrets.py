import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood import FumehoodError
from fumehood.capabilities.network.secrets import Secret, SecretInjector
from fumehood.policies.hosts import HostList

VALUE = 'real/"value"+0123456789'
SECRETS = {"TOKEN": {"from_env": "REAL", "hosts": ["good.test:*"]}}
BEARER = 'curl -sSi -H "Authorization: Bearer $TOKEN" '


@pytest.fixture
def box(open_builtin, web, monkeypatch):
    monkeypatch.setenv("REAL", VALUE)
    return open_builtin(web.trusting("good.test", "other.test", secrets=SECRETS))


def test_it_goes_only_to_its_own_host_over_tls(box, web):
    placeholder = box.run_command("printf %s $TOKEN").stdout
    for url in (web.secure.url(), web.secure.url(name="other.test"), web.plain.url()):
        assert box.run_command(BEARER + url).stdout.endswith("hello\n")
    seen = [r.headers["Authorization"] for r in (*web.secure.requests, *web.plain.requests)]
    assert seen == [f"Bearer {text}" for text in (VALUE, placeholder, placeholder)]


def test_it_goes_only_in_headers(box, web):
    box.run_command(f"{BEARER} -d $TOKEN {web.secure.url('/')}$TOKEN", check=True)
    (request,) = web.secure.requests
    assert request.path == f"/{request.body.decode()}"
    assert request.body.startswith(b"fumehood_secret_")


def test_tls_is_opened_for_its_hosts_alone(box, web):
    def issuer(name):
        return box.run_command(f"curl -v {web.secure.url(name=name)} 2>&1 | grep issuer:").stdout

    assert "fumehood sandbox" in issuer("good.test")
    assert "CN=test" in issuer("other.test")


def test_basic_auth_is_filled_in_and_its_echo_masked(box, web):
    result = box.run_command(f'curl -sSi -u "me:$TOKEN" {web.secure.url("/echo")}')
    token = base64.b64encode(f"me:{VALUE}".encode()).decode()
    assert web.secure.requests[0].headers["Authorization"] == f"Basic {token}"
    assert result.stdout.count(f"Basic {'*' * len(token)}") == 2
    assert result.stdout.endswith("me:" + "*" * len(VALUE))


@pytest.mark.parametrize("path", ["/gzip", "/broken"])
def test_an_answer_that_cannot_be_masked_is_withheld(box, web, path):
    result = box.run_command(f"{BEARER} --compressed {web.secure.url(path)}")
    assert web.secure.requests[0].headers["Accept-Encoding"] == "identity"
    assert " 502 fumehood: " in result.stdout
    assert VALUE not in result.stdout + result.stderr


def test_it_is_not_sent_to_a_server_that_the_host_does_not_trust(box, web, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    result = box.run_command(f"{BEARER} --insecure {web.secure.url()}")
    assert "does not trust the certificate of good.test" in result.stdout
    assert web.secure.requests == []


def test_it_is_not_sent_to_another_site_on_its_server(box, web):
    result = box.run_command(f"{BEARER} -H 'Host: other.test' {web.secure.url()}")
    assert (" 403 " in result.stdout, web.secure.requests) == (True, [])


def test_it_is_in_no_record(state_dir, box, web):
    # A folder of its own: opening the database as a file drops this program's locks on it.
    box.run_command(BEARER + web.secure.url("/echo"), check=True)
    box.close()
    files = (path for path in state_dir.rglob("*") if path.is_file())
    records = b"".join(path.read_bytes() for path in files)
    assert b'"connection"' in records
    assert b"+0123456789" not in records


@pytest.mark.parametrize(("value", "why"), [("", "is not set"), ("two\nlines", "one line")])
def test_a_bad_variable_stops_the_start(open_builtin, monkeypatch, value, why):
    monkeypatch.setenv("REAL", value)
    with pytest.raises(
        FumehoodError, match=f"secrets.TOKEN needs the variable REAL.*{why}"
    ) as error:
        open_builtin({"secrets": SECRETS}).start()
    assert "two" not in str(error.value)


def injector():
    return SecretInjector([Secret("T", b"placeholder", HostList([]), VALUE.encode())])


@settings(derandomize=True, database=None, deadline=None)
@given(st.binary(max_size=40), st.binary(max_size=40), st.integers(1, 30))
def test_an_echo_is_masked_wherever_the_body_is_cut(before, after, size):
    body, masking = before + VALUE.encode() + after, injector()
    parts = [masking.mask_part(body[at : at + size]) for at in range(0, len(body), size)]
    assert b"".join(parts) + masking.flush() == before + b"*" * len(VALUE) + after


def test_encoded_echoes_are_masked():
    encoded = [base64.b64encode(b"x" * n + VALUE.encode()).decode() for n in range(3)]
    for echo in (json.dumps(VALUE), quote(VALUE), quote(VALUE, safe=""), *encoded):
        assert b"*" * 20 in injector().mask(echo.encode())


def test_what_is_held_back_tells_nothing_of_the_value():
    assert len(injector().mask_part(b"." * 99 + b"real")) == len(injector().mask_part(b"." * 103))
    assert injector().mask_part(b"data: 1\n\n") == b"data: 1\n\n"
