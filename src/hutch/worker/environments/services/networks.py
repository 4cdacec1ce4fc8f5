"""The networks of services, the names that lead to them, and their ports on localhost."""

from contextlib import ExitStack

from hutch.core.services import host_names, network_owner, published_ports
from hutch.worker.environments.resources import Resources
from hutch.worker.environments.services.plan import Plan
from hutch.worker.gateway.namespace import OWN_ADDRESS
from hutch.worker.gateway.network import Network
from hutch.worker.sandbox.runtime import HOSTNAME


class Networks:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._open: dict[str, Network] = {}
        """Each under the name of the service that it belongs to."""
        self._joined: dict[str, tuple[str | None, ExitStack]] = {}
        """For each service, whose network it is in, and what takes its ports off localhost."""

    def join(self, plan: Plan, name: str) -> Network:
        """The network for a service that is about to start. Call `leave` after its end."""
        environment, gateway = self._resources.network, self._resources.gateway
        owner = network_owner(plan.services, name)
        if owner is not None and owner not in self._open:
            self._open[owner] = gateway.new_network()
        network = environment if owner is None else self._open[owner]
        published = ExitStack()
        self._joined[name] = owner, published
        self._route(plan)
        for suffix, publish, unpublish in (
            ("", environment.publish, environment.unpublish),
            ("/udp", environment.publish_udp, environment.unpublish_udp),
        ):
            for port, target in published_ports(plan.services[name], udp=bool(suffix)).items():
                if network is environment and port == target:
                    continue
                try:
                    publish(port, network, target)
                    published.callback(unpublish, port)
                except OSError as error:
                    gateway.policy.activity.note(
                        f"The service {name} is not on localhost:{port}{suffix} "
                        f"({error.strerror}). It is at {name}:{target}."
                    )
        return network

    def leave(self, name: str) -> None:
        owner, published = self._joined.pop(name, (None, ExitStack()))
        published.close()
        if owner and all(owner != other for other, _ in self._joined.values()):
            self._open.pop(owner).close()

    def _route(self, plan: Plan) -> None:
        """Every name resolves from the start, since a proxy such as nginx looks only once."""
        environment, config = self._resources.network, plan.metadata.config
        routes: dict[str, Network | None] = dict.fromkeys(config.aliases, environment)
        services = config.services | plan.services
        for name, service in reversed(services.items()):
            owner = network_owner(services, name)
            network = environment if owner is None else self._open.get(owner)
            # One that an agent added takes no name from those that the config declares.
            is_declared = name in config.services
            routes |= {
                each: network
                for each in host_names(name, service)
                if is_declared or each not in routes
            }
        for network in (environment, *self._open.values()):
            for host, target in routes.items():
                network.route(host, target)


def hosts_file(plan: Plan, name: str) -> str:
    """Its own names have an address that it can listen on, as Kafka and RabbitMQ do."""
    own = " ".join(host_names(name, plan.services[name]))
    return (
        f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost ip6-loopback\n"
        f"{OWN_ADDRESS} {own}\n"
    )
