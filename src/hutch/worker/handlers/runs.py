"""What `hutch run` needs: model credentials, agents' programs and detached runs."""

from hutch.core.config import Budget
from hutch.core.conversations import LastRun
from hutch.core.records import ModelTurn, Step, StepKind
from hutch.wire.channel import Channel
from hutch.wire.messages.runs import (
    AdmitTurn,
    EndRunEarly,
    FindLastRun,
    GetRunState,
    GrantModelAccess,
    ModelAccess,
    OverseeAgent,
    PlaceProgram,
    ReadConversation,
    RecordExchange,
    ReplaceInterruptedRun,
    SaveUnanswered,
    StartRun,
    StoreProgram,
)
from hutch.worker.environments.transaction import Mode, admit, begin
from hutch.worker.handlers import handles
from hutch.worker.runs import conversations
from hutch.worker.runs.detached import run_state, start_run, stop_run
from hutch.worker.runs.oversight import InsideAgent, registered
from hutch.worker.runs.programs import Programs
from hutch.worker.runs.turns import is_between_turns
from hutch.worker.worker import Worker


@handles(AdmitTurn)
def admit_turn(worker: Worker, request: AdmitTurn, channel: Channel) -> Budget:
    env = worker.environment(request)
    admit(env, request.caller)
    return env.policy.budget.limits


@handles(RecordExchange)
def record_exchange(worker: Worker, request: RecordExchange, channel: Channel) -> Step:
    env = worker.environment(request)
    env.gateway.require_access()  # A restarted worker cannot mask secrets until it has them.
    with begin(env, Mode.NOTE, request, StepKind.MODEL) as step:
        step.record.model, step.record.seconds = request.model, request.seconds
        step.details["follows"] = request.follows
        step.pending.attachments |= conversations.attachments_of(request.sent)
        return step.commit()


@handles(SaveUnanswered)
def save_unanswered(worker: Worker, request: SaveUnanswered, channel: Channel) -> None:
    env = worker.environment(request)
    env.gateway.require_access()
    conversations.save_unanswered(env, request.follows, request.sent)


@handles(FindLastRun)
def find_last_run(worker: Worker, request: FindLastRun, channel: Channel) -> LastRun | None:
    return conversations.last_run(worker.environment(request))


@handles(ReadConversation)
def read_conversation(worker: Worker, request: ReadConversation, channel: Channel) -> None:
    env = worker.environment(request)
    for exchange in conversations.read_conversation(worker.environments, env, request.step):
        channel.send_item(exchange)


@handles(ReplaceInterruptedRun)
def replace_interrupted(worker: Worker, request: ReplaceInterruptedRun, channel: Channel) -> None:
    env = worker.environment(request)
    if request.caller.is_person and run_state(env) == "interrupted":
        stop_run(env)
        env.set_paused(False)


@handles(GrantModelAccess)
def grant_model_access(worker: Worker, request: GrantModelAccess, channel: Channel) -> None:
    credentials = worker.environment(request).policy.model_credentials
    with credentials.grant(request.base_url, request.key) as granted:
        channel.send_item(ModelAccess(granted.url, granted.placeholder))
        channel.wait_closed()


@handles(OverseeAgent)
def oversee_agent(worker: Worker, request: OverseeAgent, channel: Channel) -> None:
    env = worker.environment(request)
    agent = InsideAgent(
        env,
        request.caller,
        channel,
        has_model=bool(request.placeholder),
        has_prompts=request.has_prompts,
    )
    for credential in env.policy.model_credentials.active:
        if credential.placeholder == request.placeholder:
            credential.before_call = agent.before_call
    if request.has_prompts:
        env.policy.status.is_between_turns = lambda: is_between_turns(env)
    with registered(agent):
        channel.send_item(True)
        agent.oversee()


@handles(PlaceProgram)
def place_program(worker: Worker, request: PlaceProgram, channel: Channel) -> bool:
    env = worker.environment(request)
    return Programs(worker.state).place(request.digest, env.resources.tools)


@handles(StoreProgram)
def store_program(worker: Worker, request: StoreProgram, channel: Channel) -> None:
    source = channel.reader()
    Programs(worker.state).store(request.digest, source)
    source.read()  # The archive's padding: an early answer would cut the sender off.


@handles(StartRun)
def start(worker: Worker, request: StartRun, channel: Channel) -> None:
    env = worker.environment(request)
    start_run(env, request.job, worker_socket=worker.socket, busy=worker.busy)


@handles(EndRunEarly)
def end_run_early(worker: Worker, request: EndRunEarly, channel: Channel) -> None:
    env = worker.environment(request)
    with begin(env, Mode.NOTE, request, StepKind.MODEL) as step:
        step.record.model = ModelTurn()
        if request.failed:
            step.record.exit_code = 1
            env.update_metadata(failure=env.policy.scrubber.record(request.explanation))
        step.commit()


@handles(GetRunState)
def get_run_state(worker: Worker, request: GetRunState, channel: Channel) -> str:
    return run_state(worker.environment(request))
