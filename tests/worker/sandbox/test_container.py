"""The container that commands share."""


def test_shared_commands_keep_it_so_that_a_process_id_is_not_reused(env):
    first, second = (env.run(f"echo $$ | tee {name}", shared=True) for name in "ab")

    assert int(first.stdout) < int(second.stdout)
    assert [env.read(name) for name in "ab"] == [first.stdout, second.stdout]
    assert env.run(f"kill -0 {first.stdout}", shared=True).exit_code == 1
