import io
import json
from contextlib import redirect_stdout
from xml.etree import ElementTree

from markdown_it import MarkdownIt

NAME = "<b>a|b</b> & [c](d) `e` @f \x1b[31m"


def test_a_pass_is_written_as_junit_and_markdown(check, baseline, reference):
    check(reference)
    suite = ElementTree.parse(reference / "check.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("11", "0")
    assert len(suite.findall("testcase")) == 11
    assert "passed" in (reference / "check.md").read_text("utf-8")


def test_a_users_text_stays_text(check, baseline, reference):
    stored = json.loads(baseline.read_text())
    stored["rows"][0]["model"] = NAME
    baseline.write_text(json.dumps(stored))
    assert "\x1b" not in check(reference).out

    failing = ElementTree.parse(reference / "check.xml").findall(".//testcase[failure]")
    assert {case.get("classname") for case in failing} == {NAME.replace("\x1b", " ") + "/none"}

    html = MarkdownIt().enable("table").render((reference / "check.md").read_text("utf-8"))
    assert html.count("&lt;b&gt;a|b&lt;/b&gt; &amp; [c](d) `e` @\u2060f") == len(failing) == 5


def test_output_that_cannot_hold_greek_still_gets_the_verdict(check, baseline, reference):
    baseline.write_text(baseline.read_text().replace('"adaptive"', '"gone"'))
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252")
    with redirect_stdout(pipe):
        assert check(reference).status == 1
    assert b"missing from the run" in pipe.buffer.getvalue()
