from hutch.core.checks import Check
from hutch.sdk.activity import record_model_turn as annotate
from hutch.sdk.activity import take_notices as take_news
from hutch.sdk.activity import take_notices_after_call as news_after_call
from hutch.sdk.environment import Environment
from hutch.wire.connection import Call
from hutch.wire.messages.environments import Attend

__all__ = ["Check", "annotate", "attend", "news_after_call", "take_news"]


def attend(env: Environment) -> Call[None]:
    return env.worker.open(env.request(Attend))
