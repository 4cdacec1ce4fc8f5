"""Reading a model's turns out of the traffic that passes the gateway. No I/O."""

from hutch.worker.gateway.metering.meter import Meter, refusal
from hutch.worker.gateway.metering.routes import MODEL_HOSTS, check_unmetered, is_model_call

__all__ = ["MODEL_HOSTS", "Meter", "check_unmetered", "is_model_call", "refusal"]
