"""Measuring, collecting, checking and repairing the store."""

from hutch.wire.channel import Channel
from hutch.wire.messages.maintenance import (
    CheckStore,
    CollectGarbage,
    DiskUse,
    DropDamagedObjects,
    Fault,
    LostObjects,
    MeasureDisk,
    RestoreObjects,
)
from hutch.worker.handlers import handles
from hutch.worker.maintenance import fsck, gc
from hutch.worker.worker import Worker


@handles(MeasureDisk)
def measure_disk(worker: Worker, request: MeasureDisk, channel: Channel) -> list[DiskUse]:
    return gc.measure(worker)


@handles(CollectGarbage)
def collect_garbage(worker: Worker, request: CollectGarbage, channel: Channel) -> int:
    return gc.collect(worker, thin=request.thin)


@handles(CheckStore)
def check_store(worker: Worker, request: CheckStore, channel: Channel) -> list[Fault]:
    return fsck.check(worker, request.repair, channel)


@handles(DropDamagedObjects)
def drop_damaged_objects(
    worker: Worker, request: DropDamagedObjects, channel: Channel
) -> list[LostObjects]:
    return fsck.drop_damaged_objects(worker)


@handles(RestoreObjects)
def restore_objects(worker: Worker, request: RestoreObjects, channel: Channel) -> None:
    store = worker.histories.of(request.project).store
    with store.receiving:
        repository = store.base if request.namespace == "base" else store.work
        repository.add_pack(request.index_size, channel.chunks())
        store.mend_shared()
