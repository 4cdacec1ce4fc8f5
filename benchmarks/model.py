"""What the model loop adds to a turn of one second, early and late in a conversation.

A turn runs from one request's arrival at the model to the next one's. So it holds the streamed
answer, its record, a tool call and the making of the next request.
"""

import http.client
import json
import time
from itertools import pairwise

import hutch
from benchmarks.harness import Timing, ratio, repository, scratch, show, size
from hutch.core.config import Model
from tests.support.scripted_model import Call, Say, ScriptedModel

WORDS = "Let me look at that file before I change anything. " * 8
READ = Call("file_read", target_file="d000/d00/f000000.txt")


def main():
    turns = size(7, 1)
    with scratch() as folder, ScriptedModel() as model:
        repo = repository(folder / "repo", files=100)
        settings = Model(name="scripted", base_url=model.base_url)
        with (
            hutch.open(repo.path) as project,
            hutch.Conversation(project.create(), model=settings) as chat,
        ):
            early = timed("loop, first turns", model, turns, lambda: chat.send("Go"))
            bare = timed(
                "bare HTTP client", model, turns, lambda: ask_with_bare_client(model, turns + 2)
            )
            model.play(*[Say(WORDS, [READ])] * size(100, 2))
            chat.send("Read on")
            late = timed("loop, after 100 turns", model, turns, lambda: chat.send("Go"))
    ratio(early, bare, under=1.1)
    ratio(late, bare, under=1.1)


def timed(name, model, turns, converse):
    arrivals = []

    def answer(request):
        arrivals.append(time.perf_counter())
        return Say(WORDS, [READ], seconds=1) if len(arrivals) <= turns + 1 else "Done."

    model.play(*[answer] * (turns + 2))
    converse()
    return show(Timing(name, [end - start for start, end in pairwise(arrivals[1:])]))


def ask_with_bare_client(model, times):
    body = json.dumps(model.requests[0].body).encode()
    connection = http.client.HTTPConnection("127.0.0.1", model.port)
    for _ in range(times):
        connection.request("POST", "/v1/chat/completions", body)
        connection.getresponse().read()
    connection.close()
