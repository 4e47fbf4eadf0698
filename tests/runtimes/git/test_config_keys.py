"""Which settings may reach the host without approval."""

import pytest

from fumehood.runtimes.git.config_keys import is_harmless

HARMLESS = """\
user.name=A B
core.bare=false
core.worktree=../../inner
branch.a/b.c.remote=.
branch.x.mergeoptions=--no-ff --log
branch.sort=-committerdate
remote.o.url=https://me:pw@example.invalid:8443/a.git
remote.o.url=ssh://git@[::1]:22/a
remote.o.url=git@example.invalid:a/b.git
remote.o.url=../sibling
remote.o.url=file:///srv/a
remote.o.tagopt=--no-tags
submodule.libs/a.update=rebase
filter.lfs.process=git-lfs filter-process
lfs.https://example.invalid/a.git/info/lfs.access=basic
color.diff.meta=blue
alias.lg=log --graph --pretty=format:'%h %s' -10
alias.up=pull --rebase origin main"""
RISKY = """\
core.hookspath=h
core.fsmonitor=x
core.pager=less
core.worktree=/
core.x.filemode=true
core.excludesfile=x
include.path=x
unknown.key=1
http.sslverify=false
url.https://example.invalid/.insteadof=https://
remote.o.uploadpack=x
remote.o.url=ext::sh
remote.o.url=helper://x
remote.o.url=-oProxyCommand=x:y
remote.o.url=ssh://-oProxyCommand=x/y
remote.o.url=ssh://git@-o/y
remote.o.url=https://example.invalid/%0ahost=x
remote.--upload-pack=x.url=/a
remotes.all=a --upload-pack=x
branch.x.remote=ext::sh
branch.x.merge=--upload-pack=x
branch.x.mergeoptions=-s mine
pull.twohead=mine
rebase.instructionformat=%s%nexec x
submodule.a.update=!x
submodule.../../a.url=/a
filter.lfs.clean=git-lfs clean -- %f; x
filter.other.clean=git-lfs clean -- %f
lfs.customtransfer.a.path=x
gc.recentobjectshook=x
extensions.refstorage=files:///elsewhere
alias.a=!x
alias.a=
alias.a=-c core.pager=x log
alias.a=rebase -ix x
alias.a=rebase --exe=x
alias.a=rebase "--ex"ec x
alias.a=rebase "\\--exec" x
alias.a=fetch --upload-pack=x
alias.a=push https://example.invalid/a
alias.a=grep -Ox y
alias.a=log --output=x
alias.a=config core.pager x
alias.a=submodule foreach x"""


def judged(line):
    key, _, value = line.rpartition("=") if line.startswith("remote.--") else line.partition("=")
    return is_harmless(key, value, lambda path: path.endswith("inner"))


@pytest.mark.parametrize("line", HARMLESS.splitlines())
def test_harmless(line):
    assert judged(line)


@pytest.mark.parametrize("line", RISKY.splitlines())
def test_risky(line):
    assert not judged(line)
