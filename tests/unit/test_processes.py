from nightschool.deployments.processes import last_line


def test_the_cause_of_a_servers_death_is_not_hidden_by_prefects_closing_words(tmp_path):
    (log := tmp_path / "server.log").write_text("Traceback:\nOSError: no space left\nAn exception occurred.\n")
    assert last_line(log) == "OSError: no space left"
