"""An agent that brings the user's commits in by itself."""


def test_an_agent_syncs_and_reads_part_of_its_diff(repo, project, call):
    assert "up to date" in call("sync")
    call("run_cmd", command="echo agent > README.md; git commit -qam First; echo 1 > other")
    repo.write("README.md", "user\n")
    repo.commit()

    assert "1 file: README.md" in call("sync", rebase=True)
    finish = "echo both > README.md; git add -u; GIT_EDITOR=true git rebase --continue"
    call("run_cmd", command=finish)

    assert "+both" not in call("diff", paths=["other"])
    assert "2 files changed" in call("diff", stat=True)

    project.get(call.id).merge(rebase=True)
    assert repo.git("log", "-2", "--format=%s", "--name-only").split()[-2:] == [
        "First",
        "README.md",
    ]
    assert (repo.read("README.md"), repo.read("other")) == ("both\n", "1\n")
