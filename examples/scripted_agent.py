"""Stands in for a coding agent. Usage: python scripted_agent.py MCP-SERVER-COMMAND...

It starts the server as an agent would, and replays fixed calls that mend examples/durations.
"""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters

CALLS = [
    ("run_command", {"command": "python3 -m unittest"}),
    ("search_files", {"pattern": "total ="}),
    ("edit_file", {"path": "durations.py", "old": "total = int", "new": "total += int"}),
    ("run_command", {"command": "python3 -m unittest"}),
    ("write_file", {"path": ".envrc", "content": "python3 -m unittest\n"}),
    ("run_command", {"command": "cat ../diary.txt"}),
    ("run_command", {"command": "python3 -m http.server 8000 --bind 127.0.0.1", "wait": False}),
]


async def main(command, *arguments):
    server = StdioServerParameters(command=command, args=list(arguments), env=dict(os.environ))
    async with Client(server) as client:
        for tool, given in CALLS:
            result = await client.call_tool(tool, given)
            subject = next(iter(given.values()))
            print(f"{'failed' if result.is_error else 'ok':7}{tool:13}{subject}", flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
