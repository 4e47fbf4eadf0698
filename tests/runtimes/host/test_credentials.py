"""Credential files are found at any depth, and what toolchains need is left alone."""

import json
from xml.etree import ElementTree

import pytest

from fumehood.runtimes.host import credentials
from fumehood.runtimes.host.credentials import WORKSPACE_CREDENTIAL_LEAF, is_workspace_credential


@pytest.fixture
def found(tmp_path, work):
    return lambda *roots: credentials.in_toolchains(map(str, roots or [work]), tmp_path / "cache")


def test_credentials_are_found_at_any_depth(work, put, found):
    names = """.condarc .env .netrc .npmrc credentials credentials.toml pip.conf etc/npmrc
        pkgs/urls pkgs/urls.txt versions/node/v20/etc/npmrc versions/3.12/pip.conf
        envs/a/condarc.d/work.yaml a/b/c/d/e/f/.mambarc maven/3.9/conf/settings.xml
        sdk/NuGet.Config lib/node_modules/npm/npmrc lib/site-packages/x/.pypirc .yarnrc.yml
        lib/site-packages/maven/conf/settings.xml composer/auth.json x/.bundle/config"""
    paths = {str(put(work / name)) for name in names.split()}
    assert set(found()) == paths


def test_what_toolchains_need_is_left_alone(work, put, found):
    names = """go.env lib/netrc.py man/npmrc.5 urls config bin/credentials .env/pyvenv.cfg
        lib/site-packages/docker/credentials/store.py lib/site-packages/x/data/auth.json
        lib/node_modules/x/settings.xml condarc.d/README"""
    for name in names.split():
        put(work / name)
    assert found() == {}


def test_stand_ins_are_valid_documents(work, put, found):
    xml, document, plain = (put(work / name) for name in ("settings.xml", "auth.json", ".npmrc"))
    stand_ins = found()
    assert ElementTree.fromstring(stand_ins[str(xml)]).tag == "settings"
    assert json.loads(stand_ins[str(document)]) == {}
    assert stand_ins[str(plain)] == b""


def test_an_empty_file_counts_once_it_is_filled(work, put, found):
    path = put(work / "etc/npmrc", "")
    assert found() == {}
    path.write_text("token")
    assert found() == {str(path): b""}


def test_a_link_gives_the_file_that_it_leads_to(tmp_path, work, put, found):
    (work / "pip.conf").symlink_to(put(tmp_path / "real"))
    (work / ".npmrc").symlink_to("missing")
    (work / ".env").symlink_to(tmp_path)
    assert found() == {str(tmp_path / "real"): b""}


def test_a_root_may_be_a_file_or_missing(work, put, found):
    roots = put(work / ".netrc"), put(work / "program"), work / "missing"
    assert found(*roots) == {str(work / ".netrc"): b""}


def test_usr_is_not_scanned(found, monkeypatch):
    scanned = []
    monkeypatch.setattr(
        credentials.FolderIndex, "cached", lambda index, _: scanned.append(index._root) or []
    )
    found("/usr", "/usr/local", "/usr/local/bin")
    assert scanned == ["/usr/local"]


def test_credentials_in_a_workspace():
    names = """.env a/.env.production .npmrc .pypirc .netrc .git-credentials keys/id_rsa
        id_ed25519_sk .aws/credentials a/.kube/config terraform.tfvars prod.auto.tfvars
        terraform.tfstate.backup my-service-account.json config/master.key"""
    for name in names.split():
        assert is_workspace_credential(name), name
        assert WORKSPACE_CREDENTIAL_LEAF.match(name.rpartition("/")[2]), name


def test_other_files_in_a_workspace():
    names = """.env.example .env.local.sample .env.template .envrc env id_rsa.pub credentials
        .git/config config.json service_account.py service-account.example.json .env/x main.tf"""
    assert list(filter(is_workspace_credential, names.split())) == []
