"""A synaps extension that does as each call tells it. It shares no code with the host."""

import json
import os
import sys
import time


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def receive():
    header = sys.stdin.buffer.readline() or sys.exit()
    sys.stdin.buffer.readline()
    return json.loads(sys.stdin.buffer.read(int(header.split(b":")[1])))


def ask(method, params):
    send(id="mine", method=method, params=params)
    return receive()


def attempt(action):
    try:
        return action()
    except OSError as error:
        return type(error).__name__


def note(word):
    if "journal" in config:
        with open(config["journal"], "a") as journal:
            journal.write(word + "\n")


def times(word):
    with open(config["journal"]) as journal:
        return journal.read().split().count(word)


def answer(method, params):
    if method in config:
        return eval(config[method], globals() | locals())
    if method == "initialize":
        return {"protocol_version": 1, "capabilities": declared}
    if method == "tool.call":
        return eval(params["input"]["code"])
    return params


with open(".synaps-plugin/plugin.json") as manifest:
    declared = json.load(manifest)["extension"].get("deferred", {})
crash, sleep = os._exit, time.sleep
while request := receive():
    if request["method"] == "initialize":
        greeting = request["params"]
        config = greeting["config"]
    note(request["method"])
    try:
        send(id=request["id"], result=answer(request["method"], request["params"]))
    except Exception as error:
        send(id=request["id"], error={"code": -32000, "message": str(error)})
    if request["method"] == "shutdown":
        break
