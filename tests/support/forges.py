"""Just enough of GitHub's and GitLab's APIs for the real `gh` and `glab` to open a request."""

import json
import os
from urllib.parse import urlsplit

from tests.support.cache import program
from tests.support.tools import tool


class GitHub:
    """`gh` speaks plain HTTP to github.localhost, and the site is its proxy."""

    def __init__(self, site, folder):
        self.requests, self.merged = [], []
        self.address = "http://github.localhost/team/sample.git"
        self.url = "http://github.localhost/team/sample/pull/1"
        program("gh")
        self.variables = {
            "GH_CONFIG_DIR": str(folder),
            "GH_HOST": "github.localhost",
            "GH_TOKEN": "dummy",
            "GH_NO_UPDATE_NOTIFIER": "1",
            "GH_TELEMETRY": "false",
            **_only_through(site),
        }
        site.routes[""] = self._answer

    def _answer(self, handler, seen):
        asked = json.loads(seen.body)
        query, given = asked["query"], asked.get("variables", {}).get("input", {})
        if "createPullRequest" in query:
            self.requests.append(_request(given, "title", "body", "headRefName", "baseRefName"))
            data = {"createPullRequest": {"pullRequest": {"id": "P1", "url": self.url}}}
        elif "updatePullRequest" in query:
            (self.requests or self.merged)[0] |= {
                "title": given["title"],
                "description": given["body"],
            }
            data = {"updatePullRequest": {}}
        elif "pullRequests(" in query:
            variables = asked["variables"]
            only_open = ["OPEN"] in (variables.get("state"), variables.get("states"))
            nodes = [
                {"id": "P1", "number": 1, "url": self.url}
                | {"state": "OPEN" if each in self.requests else "MERGED"}
                | {"headRefName": each["branch"], "baseRefName": each["base"]}
                for each in self.requests + self.merged * (not only_open)
            ]
            data = {"repository": {"pullRequests": {"nodes": nodes}}}
        elif "PullRequestByNumber" in query:
            data = {"repository": {"pullRequest": {"id": "P1", "number": 1, "url": self.url}}}
        elif "RepositoryInfo" in query:
            found = {"id": "R1", "name": "sample", "owner": {"login": "team"}}
            found |= {"defaultBranchRef": {"name": "main"}, "viewerPermission": "WRITE"}
            data = {"repository": found}
        else:
            data = {}
        _reply(handler, {"data": data})


class GitLab:
    def __init__(self, site, folder):
        self.requests, self.merged = [], []
        self.address = "http://gitlab.test/team/sample.git"
        self.url = "http://gitlab.test/team/sample/-/merge_requests/1"
        folder.mkdir()
        (folder / "config.yml").touch(0o600)
        (folder / "config.yml").write_text(
            "check_update: false\ntelemetry: false\nhost: gitlab.test\n"
            "hosts:\n  gitlab.test:\n    token: dummy\n    api_protocol: http\n"
        )
        self.variables = {
            "GLAB_CONFIG_DIR": str(folder),
            "PATH": f"{os.environ['PATH']}:{tool('glab').parent}",
            **_only_through(site),
        }
        site.routes[""] = self._answer

    def _answer(self, handler, seen):
        path, given = urlsplit(seen.target).path, json.loads(seen.body or "{}")
        request = {"id": 1, "iid": 1, "web_url": self.url, "state": "opened"}
        if seen.method == "POST":
            keys = ("title", "description", "source_branch", "target_branch")
            self.requests.append(_request(given, *keys))
        elif seen.method == "PUT":
            (self.requests or self.merged)[0] |= {
                key: given[key] for key in ("title", "description")
            }
        elif path.endswith("/merge_requests"):
            listed = self.requests + self.merged * ("state=opened" not in seen.target)
            request |= {"references": {"full": "team/sample!1"}}
            request = [request | {"source_branch": each["branch"]} for each in listed]
        elif "/merge_requests/" not in path:
            request = {"id": 1, "default_branch": "main", "merge_requests_enabled": True}
            request |= {"path_with_namespace": "team/sample", "http_url_to_repo": self.address}
            request |= {"merge_requests_access_level": "enabled"}
        _reply(handler, request)


def _only_through(site):
    proxy = site.url("127.0.0.1", "")
    names = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": ""}
    return names | {name.upper(): value for name, value in names.items()}


def _request(given, *keys):
    return dict(zip(("title", "description", "branch", "base"), map(given.get, keys), strict=True))


def _reply(handler, value):
    handler.reply(json.dumps(value).encode(), headers={"Content-Type": "application/json"})
