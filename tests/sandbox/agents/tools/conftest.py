import jsonschema
import pytest

from fumehood.agents.plugin.groups import GROUPS
from fumehood.agents.plugin.plugin import ProcessPlugin


def _checked(plugin):
    schemas = {tool.name: tool.output_schema for tool in plugin.tools()}

    def call(name, /, **arguments):
        result = plugin.call(name, arguments)
        jsonschema.validate(result.data, schemas[name])
        assert "\x1b" not in result.text
        return result

    return call


@pytest.fixture
def checked():
    """Makes a plugin's caller, which holds every reply against its tool's output schema."""
    return _checked


@pytest.fixture
def sandbox(open_builtin):
    return open_builtin()


@pytest.fixture
def call(sandbox):
    return _checked(ProcessPlugin.with_context(sandbox, groups=GROUPS))


@pytest.fixture
def session(call):
    """Calls tools on one open shell."""
    session_id = call("open_shell").data["session_id"]
    return lambda name, **arguments: call(name, session_id=session_id, **arguments)
