#!/usr/bin/env python3
"""An agent without a model. It takes each prompt's first block as a Python program, and runs it."""

import json
import os
import sys

seen = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(**fields):
    send(method="session/update", params={"sessionId": "own", "update": fields})


def say(text):
    update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})


def ask(method, **params):
    send(id="asked", method=method, params={"sessionId": "own", **params})
    return json.loads(input())


print("A banner, which is not a message")
for line in sys.stdin:
    request = json.loads(line)
    method, result = request["method"], {}
    seen.append(request)
    if method == "initialize":
        result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
    elif method == "session/new":
        update(sessionUpdate="available_commands_update", availableCommands=[])
        os.chdir(request["params"]["cwd"])
        result = {"sessionId": "own"}
    elif method == "session/load":
        say("Said long ago.")
    elif method == "session/prompt":
        exec(request["params"]["prompt"][0]["text"])
        result = {"stopReason": "end_turn"}
    if "id" in request:
        send(id=request["id"], result=result)
