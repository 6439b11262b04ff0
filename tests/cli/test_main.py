"""Bad input gets one line, whatever state the streams are in."""

import pytest

from tests.support import SMALL, Ran, cli


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["replay", "--out", "~nosuchuser/x"], "no home folder"),
        (["replay", "--tokenizer", "~nosuchuser/x"], "no home folder"),
        (["traces", "plan", "~nosuchuser/x"], "no home folder"),
        (["replay", "--out", "caf\udce9"], "not UTF-8"),
        (["replay", "--model", "caf\udce9"], "not UTF-8"),
        (["replay", "--extra-body", '{"a":' * 300 + "1" + "}" * 300], "levels deep"),
        (["replay", "--chat-template-kwargs", '{"a":' + "[" * 300 + "]" * 300 + "}"], "levels deep"),
    ],
)
def test_one_line(refused, arguments, words):
    assert words in refused(*arguments)


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-", "2>/dev/full"])
def test_closed_streams_change_no_outcome(tmp_path, sim, redirection):
    prefix = ["sh", "-c", f'"$@" {redirection}', "sh"]
    done = cli("replay", "--conc", "x", prefix=prefix)
    assert (done.returncode, done.stdout) == (2, "")
    done = cli("replay", "--url", sim, *SMALL, "--requests", 12, "--out", tmp_path, prefix=prefix)
    assert (Ran(tmp_path).reasons, done.returncode) == ([], 0)
