"""A compose project's environments, from creation to a push."""

import hutch
from hutch.sdk.records import awaiting_trust
from tests.sharing.test_secrets import everything_in

KEY = "k3y8Hd93kdLs82jdQ"
COMPOSE = """
services:
  app:
    image: $IMAGE
    environment: {URL: "db://u:${PASSWORD}@db"}
    volumes: [".:/app"]
  db:
    image: $IMAGE
    container_name: store
    environment: [WORD=first]
    command:
      - sh
      - -c
      - echo $$WORD $${#0} $$(wc -c </run/secrets/key) >/tmp/page; exec httpd -fh /tmp
      - $PASSWORD
    healthcheck: {test: wget -qO- localhost/page}
    ports: ["8080:80"]
    secrets: [key]
secrets: {key: {environment: PASSWORD}}
"""


def test_from_the_offer_to_a_pull(repo, remote, busybox_tar, tmp_path):
    def page(env, host="localhost:8080"):
        return env.run(f"wget -qO- {host}/page").stdout.split()

    said = []
    repo.write("compose.yaml", COMPOSE)
    repo.write(".gitignore", ".env\n")
    repo.write(".env", f"PASSWORD={KEY}\nIMAGE=rootfs:{busybox_tar}\n")
    repo.commit()
    with hutch.open(repo.path, progress=said.append) as project:
        project.create(), project.create()
        (offer,) = (line for line in said if "compose" in line)
        assert offer.endswith('put compose = "compose.yaml" in .hutch/config.toml.')

        repo.configure('checks.page = "wget -qO- store/page"\n[compose]\nmain = "app"')
        env = project.create()
        length = str(len(KEY))
        assert page(env) == page(env, "store") == ["first", length, length]
        assert env.run("pwd; echo $URL").stdout == "/app\ndb://u:***@db\n"
        env.checkpoint(f"oci:{tmp_path}/image")
        blobs = b"".join(each.read_bytes() for each in tmp_path.glob("image/blobs/*/*"))
        assert b"URL=db://u:${DOTENV_PASSWORD}@db" in blobs and KEY.encode() not in blobs

        env.write("compose.yaml", COMPOSE + "broken\n")
        assert "merged config is not valid: compose.yaml, line" in env.check()[0].problem
        env.write("compose.yaml", COMPOSE.replace("first", "second"))
        (check,) = env.check()
        assert check.passed and check.output.startswith("first")
        assert "changes compose.yaml, and the changed config was not tried" in check.notes[-1]

        env.merge()
        assert page(env)[0] == "first"
        env.apply_config()
        assert page(env)[0] == "second"

        env.push()
        assert KEY not in everything_in(remote)
        copy = project.pull(env.id, name="copy")
        for each in awaiting_trust(project):
            each.trust()
        assert page(copy) == ["second", length, length]


def test_a_service_without_ports_may_do_its_work_and_end(repo, busybox_tar):
    repo.write(
        "compose.yaml",
        f"""
services:
  base: {{image: "rootfs:{busybox_tar}", command: "true"}}
  seed:
    image: rootfs:{busybox_tar}
    command: sh -c "cat /git/objects/info/alternates >>/out/runs; ls $$(cat /out/runs)/info"
    volumes: ["./out:/out", "./.git:/git:ro"]
""",
    )
    repo.configure('compose = "compose.yaml"')
    repo.commit()
    with hutch.open(repo.path) as project:
        env = project.create()
        own = env.run("cat .git/objects/info/alternates").stdout  # The checkout has none.
        assert own and env.run("cat out/runs").stdout == own
