"""What an editor shows for each public name: a full docstring, and types that can be imported."""

import ast
import functools
import inspect
import itertools
import re
import subprocess
import sys
import textwrap

import pytest

import fumehood

# Only fumehood itself, or pydantic, calls these.
INTERNAL = {
    *("ProcessRegistry.store", "Runtime.start", "Runtime.clear"),
    "SandboxConfig.settings_customise_sources",
}
# Users get these from a call, and never make one.
NOT_MADE_BY_USERS = re.compile(
    r"Changes|Files|Process$|Shell$|Snapshot$|Stopped|Forward|Result$|^Tool$|Handler$|^Runtime$"
)


def members():
    for name in fumehood.__all__:
        value = getattr(fumehood, name)
        if inspect.isfunction(value):
            yield name, value
        if not inspect.isclass(value):
            continue
        yield name, value
        for kind in value.__mro__:
            for member, found in vars(kind).items():
                is_ours = kind.__module__.startswith("fumehood.") and not member.startswith("_")
                found = getattr(found, "__func__", found)
                found = getattr(found, "fget", getattr(found, "func", found))
                is_overridden = inspect.getattr_static(value, member) is not vars(kind)[member]
                if is_ours and inspect.isfunction(found) and not is_overridden:
                    yield f"{name}.{member}", found


MEMBERS = {name: found for name, found in members() if name not in INTERNAL}


def definition(name):
    """The function whose arguments users give, as written; None if they give none."""
    found = MEMBERS[name]
    if inspect.isclass(found):
        found = found.__init__
        if NOT_MADE_BY_USERS.search(name) or not inspect.isfunction(found):
            return None
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(found))).body[0]
    except OSError:  # a dataclass's
        return None


def is_property(name):
    owner, _, member = name.partition(".")
    found = member and inspect.getattr_static(getattr(fumehood, owner), member)
    return isinstance(found, property | functools.cached_property)


def problems(name):
    found, written = MEMBERS[name], definition(name)
    text = inspect.getdoc(found) or ""
    if len(text.split()) < 4:
        yield "no docstring"
    if name == "Policy":
        text += inspect.getdoc(found.__init__)
    described = [] if name == "PolicyKeys" else list(undocumented_attributes(name))
    if written:
        given = written.args
        described += [a.arg for a in (*given.args, *given.kwonlyargs, given.vararg) if a]
        gives_nothing = inspect.isclass(found) or ast.unparse(written.returns) == "None"
        if not (gives_nothing or is_property(name) or re.search("Returns:|Yields:", text)):
            yield "no Returns"
    for each in set(described) - {"self", "cls"}:
        if not each.startswith("_") and not re.search(rf"(?m)^ +\**{each}:", text):
            yield f"{each} is not described"
    yield from (f"{each} is not exported" for each in own_types(name) - set(fumehood.__all__))


def own_types(name):
    written = definition(name)
    hints = [n.annotation for n in class_body(name) if is_public_attribute(n)]
    if written:
        hints += [
            written.returns,
            *(getattr(n, "annotation", None) for n in ast.walk(written.args)),
        ]
    words = re.findall(r"(?<![\w.])[A-Z]\w+", " ".join(ast.unparse(hint) for hint in hints if hint))
    return set(words) & defined_by_us()


def class_body(name):
    module = ast.parse(inspect.getsource(inspect.getmodule(MEMBERS[name])))
    return [
        n for c in module.body if isinstance(c, ast.ClassDef) and c.name == name for n in c.body
    ]


def is_public_attribute(node):
    return isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_")


def undocumented_attributes(name):
    """Those with no docstring of their own after them."""
    for node, after in itertools.pairwise([*class_body(name), None]):
        if is_public_attribute(node) and not isinstance(after, ast.Expr):
            yield node.target.id


@functools.cache
def defined_by_us():
    modules = [m for name, m in sys.modules.items() if name.startswith("fumehood.")]
    sources = "\n".join(inspect.getsource(module) for module in modules)
    defined = re.findall(r"(?m)^(?:class (\w+)|(_?[A-Z][a-z]\w+) = (?!TypeVar))", sources)
    return {name for pair in defined for name in pair}


def test_every_public_name_can_be_imported():
    assert [name for name in fumehood.__all__ if getattr(fumehood, name) is None] == []
    assert "SandboxContext.run_command" in MEMBERS


def test_each_is_explained_and_its_types_are_exported():
    assert [f"{name}: {problem}" for name in MEMBERS for problem in problems(name)] == []


def test_a_gap_is_noticed(monkeypatch):
    monkeypatch.setattr(fumehood.AsyncProcess.wait, "__doc__", "Wait for the command to end.")
    monkeypatch.setattr(fumehood, "__all__", [])
    assert list(problems("AsyncProcess.wait")) == [
        *("no Returns", "timeout is not described", "Result is not exported")
    ]


@pytest.mark.parametrize("heavy", ["asyncio", "docker", "kubernetes", "mcp", "pydantic", "rich"])
def test_importing_loads_nothing_heavy(heavy):
    assert "fumehood.api.context" in loaded_by_an_import()
    assert heavy not in loaded_by_an_import()


@functools.cache
def loaded_by_an_import():
    code = "import sys; from fumehood import SandboxContext; print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_help_names_the_class_that_a_blocking_method_returns():
    methods = fumehood.SandboxContext.spawn, fumehood.SandboxContext.changes
    assert [inspect.signature(m).return_annotation for m in methods] == ["Process", "Changes"]
