"""The keys that the Compose specification has, to tell a misspelt one."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from hutch.client.config.compose.nodes import Map, Seq, Text, expect

_ATTACHMENT = "source target uid gid mode"
_DECLARED = "name environment file external labels template_driver"
# Only the mappings that Hutch reads. `*` stands for any name, and a list for its items.
_KEYS = {
    "services": """annotations attach blkio_config build cap_add cap_drop cgroup cgroup_parent
        command configs container_name cpu_count cpu_percent cpu_period cpu_quota cpu_rt_period
        cpu_rt_runtime cpu_shares cpus cpuset credential_spec depends_on deploy develop
        device_cgroup_rules devices dns dns_opt dns_search domainname entrypoint env_file
        environment expose extends external_links extra_hosts gpus group_add healthcheck hostname
        image init ipc isolation label_file labels links logging mac_address mem_limit
        mem_reservation mem_swappiness memswap_limit models network_mode networks oom_kill_disable
        oom_score_adj pid pids_limit platform ports post_start pre_start pre_stop privileged
        profiles provider pull_policy pull_refresh_after read_only restart runtime scale secrets
        security_opt shm_size stdin_open stop_grace_period stop_signal storage_opt sysctls tmpfs tty
        ulimits use_api_socket user userns_mode uts volume_driver volumes volumes_from
        working_dir""",
    "services.build": """additional_contexts args cache_from cache_to context dockerfile
        dockerfile_inline entitlements extra_hosts isolation labels network no_cache no_cache_filter
        platforms privileged provenance pull sbom secrets shm_size ssh tags target ulimits""",
    "services.configs": _ATTACHMENT,
    "services.depends_on.*": "condition required restart",
    "services.deploy": """endpoint_mode labels mode placement replicas resources restart_policy
        rollback_config update_config""",
    "services.deploy.resources": "limits reservations",
    "services.deploy.resources.limits": "cpus memory pids",
    "services.deploy.resources.reservations": "cpus devices generic_resources memory",
    "services.deploy.restart_policy": "condition delay max_attempts window",
    "services.env_file": "format path required",
    "services.extends": "file service",
    "services.healthcheck": "disable interval retries start_interval start_period test timeout",
    "services.networks.*": """aliases driver_opts gw_priority interface_name ipv4_address
        ipv6_address link_local_ips mac_address priority""",
    "services.ports": "app_protocol host_ip mode name protocol published target",
    "services.secrets": _ATTACHMENT,
    "services.volumes": "bind consistency image read_only source target tmpfs type volume",
    "services.volumes.bind": "create_host_path propagation recursive selinux",
    "services.volumes.tmpfs": "mode size",
    "services.volumes.volume": "labels nocopy subpath",
    "configs": f"{_DECLARED} content",
    "include": "env_file path project_directory",
    "networks": """attachable driver driver_opts enable_ipv4 enable_ipv6 external internal ipam
        labels name""",
    "secrets": f"{_DECLARED} driver driver_opts",
    "volumes": "driver driver_opts external labels name",
}


def unknown_keys(node: Any, path: str) -> Iterator[str]:
    """A key that is nearly a known one is an error. Any other may be newer than Hutch."""
    for each in node if isinstance(node, Seq) else [node]:
        if not isinstance(each, Map):
            continue
        if f"{path}.*" in _KEYS:
            for value in each.values():
                yield from unknown_keys(value, f"{path}.*")
        elif known := _KEYS.get(path, "").split():
            for key, value in each.items():
                if key in known:
                    yield from unknown_keys(value, f"{path}.{key}")
                elif not key.startswith("x-"):
                    place = expect(key, Text).place
                    if near := get_close_matches(key[:80].lower(), known, n=1, cutoff=0.75):
                        raise place.error("unknown key", f"Did you mean `{near[0]}`?")
                    yield place.key
