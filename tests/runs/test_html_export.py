"""The page renders replies as the window does, can be stepped through, and keeps text as text."""

import base64
import hashlib
import json

import pytest
from bs4 import BeautifulSoup
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from app.runs.export.as_html import to_html
from app.runs.export.html_reply import FormulaSheet, ReplyRenderer
from app.runs.session import Session
from app.runs.wording import what_happened
from app.system import paths
from tests.support.browser import CHROMIUM, open_browser
from tests.support.changed_runs import changed_run, edited_run
from tests.support.made_up import WRONG, made_up_run

NASTY = '</script><script>alert(1)</script> <!-- "><img src=x onerror=alert(1)> &lt;'
RICH = """<think>First I weigh it.</think>## Sorting

It takes $O(n)$ and _care_, see [the **docs**](https://example.org/a?b="c") or [this](javascript:x).

| Name | Cost |
|---|--:|
| Merge | $O(n)$ |

- [x] done
- [ ] open

3) third

```python
def f():
    return "<b>"
```"""
MARKS = ["<", ">", '"', "&", "`", "```x", "\n", "|", "-", "*", '[a](http://b"c)', "1. ", "é", " "]


def page_of(*runs):
    return BeautifulSoup(to_html(Session.of(runs)), "html.parser")


def test_a_reply_is_rendered_with_each_token_coloured():
    run = made_up_run(RICH)
    page = page_of(run)
    reply = page.select_one(".reply")
    assert reply.details.summary.text.strip() == "Reasoned for 0.4 s"  # two rounds of 191 ms
    assert not reply.details.has_attr("open")
    assert (reply.h2.text, reply.em.text, reply.strong.text) == ("Sorting", "care", "docs")
    assert [(a.text, a["href"], a["title"]) for a in reply.select("a")] == [
        ("the docs", *["https://example.org/a?b=%22c%22"] * 2)
    ]
    assert [cell.text for cell in reply.select("th, td.right")] == ["Name", "Cost", "$O(n)$"]
    assert [box["aria-label"] for box in reply.select(".task .box")] == ["done", "to do"]
    assert reply.select_one("ol li")["data-number"] == "3)"
    assert reply.pre.text == 'def f():\n    return "<b>"'
    assert [word.text for word in reply.select(".keyword")] == ["def", "return"]
    [drawing] = page.select("defs > g")
    assert [use["href"] for use in reply.select("use")] == [f"#{drawing['id']}"] * 2
    for span in reply.select(".accepted, .corrected, .bonus, .plain"):
        token = run.tokens[int(span["data-t"])]
        assert (span["class"], span.text in token.text) == ([token.origin], True)
    assert {guess["data-guess"] for guess in reply.select("del")} == {WRONG}
    assert len(page.select(".charts svg")) == 5


def test_raw_text_and_json_are_not_read_as_markdown():
    run = made_up_run('{"a": "*b*"}')
    assert page_of(run).select(".reply em")
    with_schema = replace(run.started.request, json_schema="{}")
    for other in (changed_run(run, {"raw": True}), changed_run(run, request=with_schema)):
        assert page_of(other).select_one(".reply pre").text == run.text


def test_the_only_script_is_ours_and_the_policy_names_it():
    page = page_of(made_up_run(NASTY, prompt=NASTY))
    record, script = page.select("script")
    assert script.string == paths.resource("pages/stepping.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.string.encode()).digest()).decode()
    policy = page.select_one("[http-equiv=Content-Security-Policy]")["content"]
    assert policy == f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    assert (record["type"], "<" in record.string) == ("application/json", False)
    assert json.loads(record.string)["tokens"][0][0] == "<"
    assert page.select_one(".typed").text == NASTY
    assert page.select_one(".reply").text == NASTY.replace("&lt;", "<")
    assert not page.select("img, link, iframe, a, [src], [onerror]")


@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(MARKS), min_size=1, max_size=25).map("".join), st.integers(0, 9))
def test_no_text_becomes_markup(text, edited):
    html = ReplyRenderer(edited_run(text[:edited], text[edited:]), FormulaSheet()).render()
    allowed = {"data-t", "class", "data-guess", "data-number", "href", "title", "target", "rel"}
    for element in BeautifulSoup(html, "html.parser").find_all():
        assert element.attrs.keys() <= allowed
        assert element.name in ("td", "th", "table", "pre", "code", "a", "figcaption", "span") or (
            element.has_attr("data-t")
        )


@pytest.mark.posix
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_browser_steps_through_the_rounds_and_fetches_nothing(tmp_path):
    run = made_up_run("one two three four five six seven eight <b> ten ![a](http://127.0.0.1:9/a)")
    (tmp_path / "page.html").write_bytes(to_html(Session.of([run])))
    with open_browser(tmp_path / "profile") as browser:
        browser.open(tmp_path / "page.html")
        whole = "one two three four five six seven eight <b> ten a"
        assert browser.text_of(".reply") == whole
        browser.click(".step")
        assert browser.text_of(".reply") == "one"
        browser.press("ArrowRight", "ArrowRight")
        assert browser.text_of(".reply") == "one two three four five six seven"
        assert browser.text_of("#round") == f"Round 3 of {len(run.rounds)}"
        assert browser.text_of("#outcome") == what_happened(run, 2)
        assert browser.text_of("#columns .column:nth-child(2)").split("\n") == [
            *("Lookup, 50%", WRONG, "rejected", "·seven", "50%")
        ]
        browser.click("#earlier")
        assert browser.text_of(".reply") == "one two three four five"
        browser.press("End")
        assert browser.text_of(".reply") == whole
        browser.press("Home", "Escape")
        assert browser.text_of(".reply") == whole
        assert len(browser.reported("Network.requestWillBeSent")) == 1
        assert (
            browser.reported("Log.entryAdded") + browser.reported("Runtime.exceptionThrown") == []
        )
