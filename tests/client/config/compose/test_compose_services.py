"""What a compose file's services become. `test_against_compose.py` covers the syntax."""

import msgspec
import pytest

import hutch
from hutch.client.config.sources import project_source
from hutch.core.config import Healthcheck, Service, Volume
from hutch.core.image_names import BuildName, parse_image
from hutch.sdk.config import ProjectConfig

APP = """
    services:
      web:
        build: {context: ., target: dev, args: [V=1]}
        image: app
        user: app
        environment: {URL: "db://db/$$x"}
        ports: ["3000:3000"]
        volumes: [".:/app", "gems:/gems"]
        depends_on: {db: {condition: service_healthy}, search: {required: false}}
      worker: {image: "app:latest", depends_on: [web]}
      db: {image: postgres, ports: ["5433:5432"]}
      search: {image: search, profiles: [full]}
      debug: {image: "${NOT_NEEDED:?}", profiles: [debug], depends_on: [search]}
    volumes: {gems: }
"""


def test_a_service_with_every_key(load):
    source = load(
        """
        version: "2.4"
        services:
          db.local:
            image: postgres:17
            container_name: my_db
            hostname: pg
            networks: {back: {aliases: [database]}}
            restart: on-failure:3
            shm_size: 256mb
            ports: [5432, "6000-6001:7000-7001"]
            healthcheck: {test: [CMD, pg_isready], interval: 1m, timeout: 5s, start_period: 30s}
            tmpfs: ["/run:size=1m,mode=770"]
            volumes: [/data, "./src:/init:ro", "/etc/localtime:/etc/localtime:ro"]
            configs: [{source: conf, target: /etc/pg.conf, mode: 0440}]
            secrets: [readme]
            labels: ["a=${NOT_NEEDED:?}"]
            logging: {driver: none}
            mem_limit: 1g
            x-mine: 1
          backup:
            image: tool
            volumes_from: ["db.local:ro"]
            links: ["db.local:primary"]
            extra_hosts: ["app.test:host-gateway"]
          exporter: {image: tool, network_mode: "service:db.local"}
          off: {image: tool, deploy: {replicas: 0}}
        networks: {back: {internal: true}}
        configs: {conf: {content: "a=$$1"}}
        secrets: {readme: {file: README.md}}
        """
    )
    config = source.config()
    db, backup, exporter = config.services.values()
    data = db.volumes[0].name

    assert source.warning is None
    assert db == Service(
        image="postgres:17",
        hostname="pg",
        aliases=("db.local", "my_db", "database", "primary"),
        restart="on-failure",
        shm_size=256 << 20,
        ports=(5432, 7000, 7001),
        wait_for_ports=False,
        default_env=False,
        localhost=("6000:7000", "6001:7001"),
        healthcheck=Healthcheck(command=("pg_isready",), timeout_seconds=5),
        ready_seconds=30 + 3 * 60 + 5,
        volumes=(
            Volume(to="/data", name=data),
            Volume(to="/init", source="src", read_only=True),
            Volume(to="/run", tmpfs=True, size=1 << 20, mode=0o770),
            Volume(to="/etc/pg.conf", text="a=$1", mode=0o440),
            Volume(to="/run/secrets/readme", source="README.md", read_only=True),
        ),
    )
    assert data
    assert Volume(to="/data", name=data, read_only=True) in backup.volumes
    assert backup.depends_on == {"db-local": "started"}
    assert exporter.network == "db-local"
    assert config.aliases == ("app.test",)


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ("", "web worker db"),
        ('profiles = ["full"]', "web worker db search"),
        ('services = ["web"]', "web db"),
        ('services = ["debug"]\nenv = {NOT_NEEDED = "x"}', "debug search"),
        ('without = ["web"]', "worker db"),
        ('main = "web"', "worker db"),
        ("files = []", ""),
    ],
)
def test_choosing_services(load, keys, names):
    services = load(APP, f"[compose]\n{keys}").config().services

    assert list(services) == names.split()
    assert all(other in services for each in services.values() for other in each.depends_on)


def test_a_missing_source_of_a_mount_is_named(load):
    compose = "services: {a: {image: a, volumes: [./ngnix.conf:/a, ./nginx.conf:/b, .:/c]}}"

    warning = load(compose, files={"nginx.conf": "x"}).warning

    assert warning == "compose: not found, and so mounted as a new folder: ngnix.conf"


def test_it_is_said_when_no_service_starts_for_lack_of_a_profile(load):
    compose = "services: {a: {image: a, profiles: [small, full]}, b: {image: b, profiles: [full]}}"

    assert load(compose).warning.endswith("every service (set `profiles`: small or full)")
    assert load(compose, '[compose]\nprofiles = ["small"]').warning is None


def test_a_build_is_shared_and_a_service_can_be_adjusted(load):
    own = '[services.web]\nenv = {MORE = "1"}\nimage = "other"\n[services.new]\nimage = "new"'
    services = load(APP, f'compose = "compose.yaml"\n{own}').config().services

    assert parse_image(services["worker"].image) == BuildName(
        "Dockerfile", ".", "dev", (("V", "1"),)
    )
    assert services["web"].env == {"URL": "db://db/$$x", "MORE": "1"}
    assert (services["web"].image, services["new"].image) == ("other", "new")
    assert services["db"].healthcheck == Healthcheck()


def test_the_environment_stands_for_the_main_service(load):
    config = load(APP, 'env = {OWN = "1"}\n[compose]\nmain = "web"').config()

    assert config.image == config.services["worker"].image
    assert (config.workdir, config.user, config.aliases) == ("/app", "app", ("web",))
    assert config.env == {"URL": "db://db/$$x", "OWN": "1"}
    assert config.volumes == (Volume(to="/gems", name="gems"),)


def test_only_a_single_default_name_brings_its_override_file(load):
    files = {"compose.override.yml": "services: {db: {image: b}, old: !reset null}"}
    compose = "services: {db: {image: a}, old: {image: a}}"

    def images(key):
        services = load(compose, f"compose = {key}", files).config().services
        return [each.image for each in services.values()]

    assert images('"compose.yaml"') == images("{}") == ["b"]
    assert images('["compose.yaml"]') == ["a", "a"]


def test_paths_in_a_folders_config_start_there(load, repo):
    service = "{build: ., volumes: ['./a:/a', '..:/top']}"
    files = {"api/docker/c.yaml": f"services: {{api: {service}}}"}
    files["api/.hutch/config.toml"] = '[compose]\nfiles = "docker/c.yaml"\nfolder = "."'
    load("not read: [", files=files | {".hutch/config.toml": ""})
    repo.write(".hutch/config.toml", 'compose = "compose.yaml"\nservices.db.user = "x"')

    (api,) = project_source(repo.path, "api").config().services.values()

    assert api.image == "dockerfile:api/Dockerfile?context=api"
    assert [each.source for each in api.volumes] == ["api/a", "."]


def test_what_is_left_out_is_named(load, repo, tmp_path):
    (repo.path / "link").symlink_to(tmp_path)
    source = load(
        """
        services:
          a:
            image: a
            privileged: true
            devices: [/dev/kvm]
            pid: host
            network_mode: host
            gadgets: {A: $NOT_SET}
            healthcheck: {flavour: mild}
            ports: ["53:53/sctp", "80:80", "1000-2000"]
            volumes:
              - /var/run/docker.sock:/s
              - ../up:/up
              - ./link/x:/link
              - ./.git/hooks:/git
              - ./a.log:/log
              - sneaky:/sneaky
              - theirs:/theirs
              - {type: tmpfs, target: /proc/x}
          b: {build: "https://example.com/b.git"}
          c: {build: {dockerfile_inline: "FROM base", ssh: [default]}, ports: ["80:81"]}
          d: {build: ., image: base, profiles: [build]}
        volumes:
          theirs: {external: true}
          sneaky: {driver_opts: {type: none, o: bind, device: /etc}}
        """,
        files={"a.log": "ignored"},
    )
    services = source.config().services

    assert sorted(each.partition(" (")[0] for each in source.composition.unsupported) == [
        *("services.a.devices", "services.a.gadgets", "services.a.healthcheck.flavour"),
        "services.a.network_mode: host",
        *("services.a.pid", "services.a.ports: 1000-2000", "services.a.ports: 53:53/sctp"),
        *("services.a.privileged", "services.a.volumes: ../up"),
        "services.a.volumes: ./.git/hooks",
        *("services.a.volumes: ./link/x", "services.a.volumes: /var/run/docker.sock"),
        *("services.a.volumes: a.log", "services.a.volumes: sneaky"),
        *(
            "services.a.volumes: the one at /proc/x",
            "services.a.volumes: what theirs holds outside",
        ),
        "services.b.build: https://example.com/b.git is not in the repository",
        *("services.c.build.ssh", "services.c.build: its base base", "services.c.ports: 80"),
    ]
    assert source.warning.endswith("not set, and so empty: NOT_SET")
    assert services["a"].volumes == (Volume(to="/theirs", name="theirs"),)
    assert services["a"].network == "environment"
    assert list(services) == ["a", "c"]
    assert parse_image(services["c"].image).text == "FROM base"


def test_a_udp_port_is_published_apart_from_the_tcp_one(load):
    source = load(
        """
        services:
          a: {image: a, ports: ["53:53", "8125:8125/udp", "514/udp"]}
          b: {image: b, ports: [{published: 53, target: 5353, protocol: udp}, "8125:1/udp"]}
        """
    )

    assert [(it.ports, it.localhost) for it in source.config().services.values()] == [
        ((53,), ("53:53", "8125:8125/udp")),
        ((), ("53:5353/udp",)),
    ]
    assert list(source.composition.unsupported) == ["services.b.ports: 8125/udp (a has it)"]


def test_import_writes_only_what_differs_from_the_compose_file(load, repo, project):
    config = load(APP).config()
    db = msgspec.structs.replace(config.services["db"], env={"A": "1"})
    services = {"web": config.services["web"], "db": db, "cache": Service(image="redis")}

    ProjectConfig(project).import_from(msgspec.structs.replace(config, services=services))

    assert project_source(repo.path).settings["services"] == {
        "db": {"env": {"A": "1"}},
        "cache": {"image": "redis"},
    }


def test_a_program_reads_its_own_file(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "services: {db: {image: db, volumes: ['./x:/x']}, "
        "app: {image: $IMAGE, x-default: true, command: run it, cpus: 2, privileged: true}}"
    )

    found = hutch.read_compose(tmp_path / "c.yaml", env={"IMAGE": "app"})

    assert found.config == {
        "image": "app",
        "aliases": ["app"],
        "limits": {"cpus": 2},
        "services": {"db": {"image": "db", "wait_for_ports": False, "default_env": False}},
    }
    assert (found.entrypoint, found.command) == (None, ["run", "it"])
    assert found.left_out == [
        "services.db.volumes: ./x (outside the repository)",
        "services.app.privileged",
    ]
