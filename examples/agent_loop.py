"""An agent loop whose tools run in a sandbox. Usage: python agent_loop.py

No model is called: `ScriptedModel` is a stand-in that replays fixed replies, in the shape of
Anthropic's Messages API. To use a real one, replace it with a function that sends `messages` and
`tools` to the API and returns the reply's content as dicts.
"""

import tempfile
from pathlib import Path

from fumehood import Policy, ProcessPlugin, SandboxConfig, SandboxContext

MOST_TURNS = 20


class ScriptedModel:
    def __init__(self):
        self.calls = [
            ("run_command", {"command": 'test "$(sh add.sh 2 3)" = 5'}),
            ("read_file", {"path": "add.sh"}),
            ("write_file", {"path": "add.sh", "content": "echo $(($1 + $2))\n"}),
            ("run_command", {"command": 'test "$(sh add.sh 2 3)" = 5'}),
        ]

    def __call__(self, messages, tools):
        if not self.calls:
            return [{"type": "text", "text": "add.sh subtracted. Now it adds."}]
        name, arguments = self.calls.pop(0)
        return [{"type": "tool_use", "id": f"c{len(messages)}", "name": name, "input": arguments}]


def run_agent(model, tools, task):
    messages = [{"role": "user", "content": task}]
    for _ in range(MOST_TURNS):
        reply = model(messages, tools.anthropic_tools())
        calls = [block for block in reply if block["type"] == "tool_use"]
        if not calls:
            return "".join(block.get("text", "") for block in reply)
        messages.append({"role": "assistant", "content": reply})
        messages.append({"role": "user", "content": [answer(tools, call) for call in calls]})
    return f"Stopped after {MOST_TURNS} turns."


def answer(tools, call):
    result = tools.call(call["name"], call["input"])
    print(f"{call['name']}: {'failed' if result.is_error else 'ok'}")
    return {
        "type": "tool_result",
        "tool_use_id": call["id"],
        "content": result.text,
        "is_error": result.is_error,
    }


def main():
    with tempfile.TemporaryDirectory() as project:
        script = Path(project, "add.sh")
        script.write_text("echo $(($1 - $2))\n")
        policy = Policy(filesystem={"workspace": "overlay"})
        with SandboxContext(SandboxConfig(workspace=project, policy=policy)) as box:
            tools = ProcessPlugin.with_context(box, groups=["files"])
            print(run_agent(ScriptedModel(), tools, "Mend add.sh."))
            changes = box.changes()

        print(changes.diff())
        print("On the host, before apply:", script.read_text(), end="")
        changes.apply()
        print("On the host, after apply:", script.read_text(), end="")


if __name__ == "__main__":
    main()
