"""What in a text varies, and what is a fact."""

import random
import string
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steptape.tracer import variation
from steptape.tracer.variation import Kind, is_random_id, stable, stable_fingerprint, without_numbered_words

EVERYTHING = ~Kind(0)
UUID = "0b9e6c1e-58d0-4c3e-9d55-0e6a1f3b7a42"

VARYING = {
    Kind.CLOCKS: [
        ("Now: 2026-12-25T10:00:01.123456+00:00.", "Now: #."),
        ("It is Friday, December 25, 2026 at 9:05 AM in Bern", "It is # in Bern"),
        ("Date: Fri, 25 Dec 2026 12:47:28 GMT", "Date: #"),
        ("[14:03:59] build started", "[#] build started"),
        ('{"created": 1766656801, "total": 1766656801}', '{"created": #, "total": 1766656801}'),
        ('{"updatedAt":1766656801123}', '{"updatedAt":#}'),
        ('{"took": 12, "hits": 12}', '{"took": #, "hits": 12}'),
        ("{'elapsed_ms': 8.5, 'response_time': 1.09}", "{'elapsed_ms': #, 'response_time': #}"),
        ("Exit code: 1\nWall time: 0.3 seconds", "Exit code: 1\nWall time: # seconds"),
        ("2 failed, 7 passed in 0.42s", "2 failed, 7 passed #"),
    ],
    Kind.DATES: [
        ("Today is 2026-12-24 (Thursday).", "Today is #."),
        ("Today is Thursday, December 24th, 2026.", "Today is #."),
        ("Stand: 24.12.2026", "Stand: #"),
        ("今天是2026年12月24日（星期四）。", "今天是#。"),
    ],
    Kind.SHORT_DATES: [
        ("Today is Thursday, December 24.", "Today is #."),
        ("Heute ist der 24. Dezember 2026", "Heute ist der #"),
        ("Due 12/24/26, a Thursday", "Due #, a #"),
    ],
    Kind.REQUEST_IDS: [
        (f'{{"orders": [], "request_id": "{UUID}"}}', '{"orders": [], "request_id": "#"}'),
        ('{"requestId":"kQzXwPbn","id":"a1"}', '{"requestId":"#","id":"a1"}'),
        (r'"{\"trace_id\": \"4bf92f35\"}"', r'"{\"trace_id\": \"#\"}"'),
        ("X-GitHub-Request-Id: C4E2:3B1F:9A0D\nStatus: 404", "X-GitHub-Request-Id: #\nStatus: 404"),
        ("Failed (correlation id 7f3a-19). Try again.", "Failed (correlation id #). Try again."),
        ("Overloaded. Request ID: a1b2. Sorry", "Overloaded. Request ID: #. Sorry"),
        ("Quote req_011CSHoEeqs5C35K2UUqR7Fy to support", "Quote # to support"),
    ],
    Kind.IDS: [
        (f"Session {UUID.upper()} began", "Session # began"),
        ("HEAD is 9fceb02d0ae598e95dc970b74767f19372d61af8", "HEAD is #"),
        ("Customer cus_Nf3rFeUfNV2Hib7Kq", "Customer cus_#"),
    ],
    Kind.COUNTERS: [("Step 3 of 20: 1,204.50 left", "Step # of #: # left")],
    Kind.PATHS: [
        ("cwd: /tmp/pytest-of-ci/pytest-3/test_a0, then /srv/app", "cwd: #, then /srv/app"),
        ('{"file": "/private/var/folders/x1/T/tmpab_cd"}', '{"file": "#"}'),
        (r"Saved C:\Users\A B\AppData\Local\Temp\tmp1.txt here", "Saved # here"),
    ],
    Kind.REMINDERS: [
        ("<system-reminder>\nThe list is empty.\n</system-reminder>\n\nFix the bug", "Fix the bug"),
        ("Fix the bug\n<environment_details>2 tabs</environment_details>\n", "Fix the bug"),
        ("Fix <reminder>a</reminder> <reminder>b</reminder> the bug", "Fix the bug"),
    ],
    Kind.PASSAGES: [
        ('<documents><document index="1">Bags fly free.</document></documents>\nAnd pets?', "And pets?"),
        ("And pets?\n\n<Context>a <context>b</context> c</Context>", "And pets?"),
    ],
    Kind.REASONING: [
        ("<think>They want Bern.</think>\n\nIt is cold.", "It is cold."),
        ("They want Bern.</think>It is cold.", "It is cold."),
    ],
}
CASES = [(kind, *case) for kind, cases in VARYING.items() for case in cases]


def test_each_kind_has_cases():
    assert set(VARYING) == set(Kind)


@pytest.mark.parametrize(("kind", "text", "expected"), CASES)
def test_a_kind_is_disregarded_only_when_chosen(kind, text, expected):
    assert stable(text, kind) == expected
    assert stable_fingerprint(text, kind) == stable_fingerprint(expected, Kind(0))
    assert stable(text, Kind(0)) == text


@pytest.mark.parametrize(
    "text",
    [
        '{"status": "running", "progress": 41, "remaining_time": 30}',
        f'{{"order_id": "{UUID}", "next_cursor": "eyJpZCI6MTAwfQ=="}}',
        '{"next_cursor": "2026-12-25T10:00:01Z"}',
        '{"pull_request_id": 41, "mergeRequestId": "7"}',
        "src/app.py:12:34: undefined name",
        "Your flight is on 2026-12-24.",
        "The request id was not given.",
        "Listening on 127.0.0.1:8080, odds 3:1, ready in 5 seconds",
        "Call 1766656801",
    ],
)
def test_a_fact_is_neither_a_clock_nor_a_request_id(text):
    assert stable(text, Kind.CLOCKS | Kind.REQUEST_IDS) == text


@pytest.mark.parametrize(
    "text",
    [
        "Call getUserAccountBalance or AbstractSingletonProxyFactoryBean.",
        "Donaudampfschifffahrt, internationalization, convertUtf8ToBase64String",
        "Card 4111111111111111, reservation ZFA04Y, version 1.2.3",
        "Edit /home/ada/app/main.py and https://example.com/docs",
        "<b>Bold</b> if a < b, and <context> is never closed",
        "A stray </context> removes nothing",
        "Half an emoji \ud83c stays",
        "  ",
    ],
)
def test_ordinary_text_stays(text):
    assert stable(text, EVERYTHING & ~Kind.COUNTERS) == text


def test_what_one_kind_spares_another_may_take():
    text = '{"cursor": "2026-12-25T10:00:01Z"} app.py:12:34 convertUtf8ToBase64String'
    assert stable(text, EVERYTHING) == '{"cursor": "#T#:#:#Z"} app.py:#:# convertUtf#ToBase#String'


def test_a_path_is_taken_whole_with_the_date_and_id_in_it():
    assert stable(f"See /tmp/2026-12-25/{UUID}.log now", EVERYTHING) == "See # now"


def test_a_prompt_that_comes_again_is_searched_only_where_it_changed(monkeypatch):
    policy = "".join(f"Rule {number}: refunds close at 17:00.\n" for number in range(2000))
    first = stable_fingerprint(f"It is 09:15.\n{policy}", Kind.CLOCKS)
    searched, search = [], variation._varying
    monkeypatch.setattr(
        variation, "_varying", lambda data, kinds: searched.append(data) or search(data, kinds)
    )
    assert stable_fingerprint(f"It is 09:16.\n{policy}", Kind.CLOCKS) == first
    assert 0 < sum(map(len, searched)) < len(policy) / 20


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.sampled_from([text for _, text, _ in CASES if "<" not in text]), min_size=1), st.data())
def test_a_long_text_reads_as_its_lines_do(lines, data):
    kinds = Kind(data.draw(st.integers(0, EVERYTHING.value)))
    assert stable("\n".join(lines * 40), kinds) == "\n".join([stable(line, kinds) for line in lines] * 40)


def test_an_error_loses_each_word_with_a_digit():
    slow, quick = "Try again in 1.2s (req_7a)", "Try again in 350ms (req_b9)"
    assert without_numbered_words(slow) == without_numbered_words(quick) == "Try again in # (#)"


@pytest.mark.parametrize(
    "call_id",
    [
        "call_Ab3dEf9hIjK2mNoPqR5tUvWx",
        "toolu_01A09q90qw90lq917835lq9",
        "toolu_vrtx_01KqT7mZx4VbN8cRw2YhLp3D",
        "tooluse_kZJMlvQmRJ6eAyJE5GIl7Q",
        "call_00_x7GhT2kLp9QwZr4VbN1mYc8d",
        "chatcmpl-tool-8f3a1c9e5b7d4f20a6c8e1b3d5f70942",
        "x7GhT2kLp",
        f"adk-{UUID}",
    ],
)
def test_an_id_drawn_at_random(call_id):
    assert is_random_id(call_id)


@pytest.mark.parametrize(
    "call_id",
    [
        "",
        "0",
        "call_0",
        "call_1766656801123",
        "toolu_01",
        "functions.lookup:0",
        "functions.get_reservation_details:12",
        "functions.getUserAccountBalanceById:3",
        "functions.mcp__github__list_prs:0",
        "functions.s3GetObjectV2:0",
        "call_00000000000000000000000000000001",
        "00000000-0000-0000-0000-000000000001",
    ],
)
def test_an_id_that_is_numbered_or_named(call_id):
    assert not is_random_id(call_id)


def test_nearly_all_drawn_ids_are_known_for_random():
    draw = random.Random(1)
    ids = [f"call_{''.join(draw.choices(string.ascii_letters + string.digits, k=24))}" for _ in range(1000)]
    ids += [str(uuid.UUID(int=draw.getrandbits(128), version=4)) for _ in range(1000)]
    assert sum(map(is_random_id, ids)) >= 0.99 * len(ids)
