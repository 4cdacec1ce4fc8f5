"""Your own model loop with Hutch's tools: `python tool_loop.py MODEL TASK`.

OPENAI_API_KEY and OPENAI_BASE_URL choose any server that speaks OpenAI's chat API.
"""

import json
import sys
from contextlib import closing

from openai import OpenAI

import hutch

MOST_TURNS = 30
model, task = sys.argv[1:]

with hutch.scratch() as project, OpenAI() as client:
    env = project.create(task)
    with closing(hutch.Toolbox.of(env)) as toolbox:
        tools = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": t.schema},
            }
            for t in toolbox.tools
        ]
        messages = [{"role": "user", "content": task}]
        for _ in range(MOST_TURNS):
            answer = client.chat.completions.create(model=model, messages=messages, tools=tools)
            messages.append(message := answer.choices[0].message)
            if not message.tool_calls:
                print(message.content)
                break
            for call in message.tool_calls:
                result = toolbox.call(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result.text})
    print(env.diff())
