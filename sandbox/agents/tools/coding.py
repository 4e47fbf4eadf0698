"""The `coding` group: few tools, described briefly, since a model reads them at every turn.

Each is the tool of the same name in its own group, and takes all the same arguments. The schema
here names only those that coding needs, and the description only tools of this group.
"""

from fumehood.agents.tools import undo
from fumehood.agents.tools.commands import run_command
from fumehood.agents.tools.editing import edit_file
from fumehood.agents.tools.files import write_file
from fumehood.agents.tools.output import read_process_output
from fumehood.agents.tools.ports import forward_port
from fumehood.agents.tools.processes import kill_process, list_processes, wait_for_process
from fumehood.agents.tools.reading import read_file
from fumehood.agents.tools.search.tool import search_files
from fumehood.agents.tools.shells import shell_run, shell_send

TOOLS = (
    run_command.abridged(
        """Run a bash script in the sandbox; returns its exit code and output. Files persist between
        calls, the directory and variables do not. For a server or a long job, set wait=false and a
        process_id. For a program that asks questions, use shell_run.""",
    ),
    read_process_output.abridged(
        """Read a process's output, while it runs or after it has ended. For one that failed, it
        adds the exit status and the end of stderr.""",
        without=["limit"],
    ),
    wait_for_process.abridged(
        """Wait for a background process to end (30 s by default), and tell how it did. Running out
        of time kills nothing.""",
        without=["timeout_ms"],
    ),
    kill_process.abridged("End a process or a shell, and all that it started.", without=["signal"]),
    list_processes.abridged("List your commands and shells that are still running."),
    shell_run.abridged(
        """Run a command in a persistent shell on a terminal, which keeps its directory and
        variables. Returns its output and exit code, or reason waiting_for_input (a prompt, a REPL,
        a debugger): then use shell_send.""",
        without=["session_id"],
    ),
    shell_send.abridged(
        """Answer the command that is waiting in the shell, and return as shell_run does. End a line
        with \\n. Ctrl-C is \\u0003, and Ctrl-D \\u0004.""",
        without=["session_id"],
    ),
    read_file.abridged(read_file.description, without=["limit"]),
    write_file,
    edit_file,
    search_files,
    forward_port,
    *undo.TOOLS,
)
