// Uses the server given as arguments through the official SDK, and prints what it saw.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

async function main() {
  const [command, ...args] = process.argv.slice(2);
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  const call = (name, given, options) =>
    client.callTool({ name, arguments: given }, undefined, options);

  const { tools } = await client.listTools();
  const ran = await call("run_command", { command: "echo hi" });
  const wrong = await call("run_command", { policy: "privileged" });

  const stop = new AbortController();
  const progress = [];
  const onprogress = ({ message }) => message && progress.push(message) && stop.abort();
  const slow = { command: "echo asleep; sleep 600", process_id: "slow" };
  await call("run_command", slow, { signal: stop.signal, onprogress }).catch(() => {});
  const cancelled = await call("wait_for_process", { process_id: "slow" });

  await client.close();
  console.log(JSON.stringify({ tools, ran, wrong, progress, cancelled }));
}

main();
