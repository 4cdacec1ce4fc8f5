from hutch.core.config import Budget
from hutch.core.records import ModelTurn
from hutch.wire.channel import Channel
from hutch.wire.messages.runs import (
    AdmitTurn,
    EndRunEarly,
    GetRunState,
    LendModel,
    LentModel,
    PlaceProgram,
    StartRun,
    StoreProgram,
)
from hutch.worker.handlers import handles
from hutch.worker.runs import Programs, run_state, start_run
from hutch.worker.worker import Worker


@handles(AdmitTurn)
def admit_turn(worker: Worker, request: AdmitTurn, channel: Channel) -> Budget:
    env = worker.environment(request)
    env.admit(request.caller)
    return env.guard.budget.limits


@handles(LendModel)
def lend_model(worker: Worker, request: LendModel, channel: Channel) -> None:
    guard = worker.environment(request).guard
    with guard.lend_model(request.base_url, request.key) as loan:
        channel.send_item(LentModel(loan.url, loan.placeholder))
        channel.wait_closed()


@handles(PlaceProgram)
def place_program(worker: Worker, request: PlaceProgram, channel: Channel) -> bool:
    env = worker.environment(request)
    return Programs(worker.state).place(request.digest, env.tools)


@handles(StoreProgram)
def store_program(worker: Worker, request: StoreProgram, channel: Channel) -> None:
    source = channel.reader()
    Programs(worker.state).store(request.digest, source)
    source.read()  # The archive's padding: an early answer would cut the sender off.


@handles(StartRun)
def start(worker: Worker, request: StartRun, channel: Channel) -> None:
    start_run(worker, worker.environment(request), request.job)


@handles(EndRunEarly)
def end_run_early(worker: Worker, request: EndRunEarly, channel: Channel) -> None:
    env = worker.environment(request)
    draft = env.begin(request, "model", None)
    draft.record.model = ModelTurn()
    if request.failed:
        draft.record.exit_code = 1
        env.amend(failure=env.scrub(request.explanation))
    env.record(draft)


@handles(GetRunState)
def get_run_state(worker: Worker, request: GetRunState, channel: Channel) -> str:
    return run_state(worker.environment(request))
