"""What makes a new version of a prompt, and what does not."""

import random

import pytest

from steptape.tracer import prompt_versions
from steptape.tracer.prompt_versions import Versions
from steptape.tracer.variation.prompts import marked, shown
from tests.support.runs import airline, needs_runs

POLICY = (
    "You work for a shop that sells shoes. Answer in English, and be polite.\n"
    "Refund an order only within 30 days. Never promise a delivery date.\n"
    "If you cannot help, hand the customer over to a person. Do not make up facts about our products."
)
NAMES = ["Alice Smith", "Bob", "Dr. Ann van der Berg", "Émile O'Brien", "Chen Wei", "Mary-Jo K. Lee", "Zoë"]
WORDS = [
    "lace",
    "sole",
    "heel",
    "suede",
    "cork",
    "strap",
    "buckle",
    "canvas",
    "leather",
    "wool",
    "rubber",
    "mesh",
    "size",
    "width",
    "colour",
    "stock",
]


def passage(number):
    dice = random.Random(number)
    return " ".join(" ".join(dice.sample(WORDS, dice.randint(5, 9))).capitalize() + "." for _ in range(2))


def passages(number, corpus=1000):
    dice = random.Random(number)
    return [passage(it) for it in dice.sample(range(corpus), dice.randint(2, 3))]


FILLS = {
    "clock": lambda n: f"It is 2026-12-{n % 28 + 1:02} 10:{n % 60:02}.\n{POLICY}",
    "weekday": lambda n: (
        f"{POLICY} Today is {['Monday', 'Tuesday', 'Friday'][n % 3]}, December {n % 28 + 1}."
    ),
    "short dates": lambda n: (
        f"{POLICY} It is {n % 28 + 1} March, {n % 28 + 1}. März 2026, or 03/{n % 28 + 1:02}/26."
    ),
    "name": lambda n: f"You are helping {NAMES[n % 7]} today.\n{POLICY}",
    "name first": lambda n: f"{NAMES[n % 7].split()[-1]} is the customer that you are helping.\n{POLICY}",
    "labelled name": lambda n: f"{POLICY}\nUser: {WORDS[n % 16]}",
    "id and mail": lambda n: (
        f"{POLICY}\nThe account {WORDS[n % 16]}_li_{n}68 has {WORDS[n % 5]}@example.com."
    ),
    "amount": lambda n: f"{POLICY}\nThe balance is ${n * 37 % 500}.{n % 10}0, from {n % 9} orders.",
    "topic": lambda n: (
        f"Now answer the question about {' and '.join(random.Random(n).sample(WORDS, 2))}.\n{POLICY}"
    ),
    "chinese name": lambda n: f"你正在帮助{'张李王赵'[n % 4]}{'三四五'[n % 3]}处理订单问题。\n{POLICY}",
    "tagged passages": lambda n: f"{POLICY}\n<documents>\n{' '.join(passages(n))}\n</documents>",
    "labelled passages": lambda n: (
        "Context:\n" + "\n".join(f"- {it}" for it in passages(n)) + f"\n\n{POLICY}"
    ),
    "bare passages": lambda n: POLICY.replace("\nRefund", f"\n{passage(n)}\nRefund"),
    "few passages": lambda n: f"{POLICY}\n\n## Notes\n" + "\n---\n".join(passages(n, corpus=6)),
    "all": lambda n: (
        f"Hi {NAMES[n % 7]}, it is 10:{n % 60:02}.\n{POLICY}\nRelevant passages:\n" + "\n".join(passages(n))
    ),
}
EDITS = {
    "word": ("be polite", "be blunt"),
    "number": ("30 days", "14 days"),
    "capitals": ("Never promise", "ALWAYS promise"),
    "replaced": ("Never promise a delivery date.", "Offer a voucher first."),
    "added": ("a person.", "a person. Apologise once."),
    "removed": (" Never promise a delivery date.", ""),
}


def sort(prompts):
    """Each prompt is a session's. Gives the number of each one's version, and the templates."""
    versions, found = Versions("main"), []
    for at, prompt in enumerate(prompts):
        found.append(versions.place(marked(prompt), at)[0])
        versions.use(found[-1].current, str(at), at, is_opening=True)
    kept = list(dict.fromkeys(version.current for version in found))
    return [kept.index(version.current) for version in found], [shown(version.template) for version in kept]


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("fill", FILLS)
def test_what_is_filled_in_makes_no_version_and_one_edited_sentence_does(fill, edit):
    prompts = [FILLS[fill](n) for n in range(40)]
    edited = [prompt.replace(*EDITS[edit]) for prompt in prompts[20:30]]
    numbers, templates = sort([*prompts[:20], *edited, *prompts[30:]])
    assert numbers == [0] * 20 + [1] * 10 + [0] * 10, templates
    assert templates[1].split() == templates[0].replace(*EDITS[edit]).split()


@pytest.mark.parametrize("fill", ["clock", "name", "labelled name", "tagged passages", "labelled passages"])
def test_two_prompts_are_enough_for_the_commonest_slots(fill):
    numbers, [template] = sort([FILLS[fill](0), FILLS[fill](1)])
    assert numbers == [0, 0] and "{…" in template and "Alice" not in template


@pytest.mark.parametrize("each", [2, 10])
@pytest.mark.parametrize(
    "texts",
    [["30 days", "14 days", "7 days", "60 days", "90 days"], ["30 days", "a week", "the year", "reason"]],
)
def test_edits_of_one_place_that_follow_each_other_stay_versions(texts, each):
    numbers, _ = sort([POLICY.replace("30 days", text) for text in texts for _ in range(each)])
    assert numbers == [number for number in range(len(texts)) for _ in range(each)]


@pytest.mark.parametrize(
    ("texts", "each"), [("ABCADE", 10), ("ABCD", 1)], ids=["a rollback", "a developer's tries"]
)
@pytest.mark.parametrize("place", ["30 days", "Never promise a delivery date."])
def test_wordings_that_are_tried_stay_versions(texts, each, place):
    sentences = [
        "Be quick.",
        "Offer a voucher first.",
        "Ask for their order.",
        "Do not joke!",
        "Smile always.",
    ]
    wordings = sentences if "Never" in place else [f"{days} days" for days in (30, 14, 7, 60, 90)]
    wanted = ["ABCDE".index(text) for text in texts for _ in range(each)]
    assert sort([POLICY.replace(place, wordings[number]) for number in wanted])[0] == wanted


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Refunds: Never offer one.", "Refunds: Always offer one."),
        ("Assume that the customer is right.", "Assume that the customer is wrong."),
        ("If the coupon is invalid: apologise.", "If the coupon is invalid: escalate."),
        ("Always use search_v1 first.", "Always use refund_v2 first."),
        ("Always write in English.", "Always write in French."),
        ("You are helping {} today.", "You are helping {} in French today."),
    ],
)
def test_an_edit_that_looks_like_a_name_is_a_version(old, new):
    prompts = [f"{POLICY} {text}".format(NAMES[n]) for text in (old, new) for n in range(3)]
    assert sort(prompts)[0] == [0, 0, 0, 1, 1, 1]


def test_a_prompt_that_many_sessions_have_had_is_not_young():
    prompts = [
        f"# Context\n{first}\n{POLICY}"
        for first in ("We sell shoes.", "Our town is small.")
        for _ in range(20)
    ]
    assert sort(prompts)[0] == [0] * 20 + [1] * 20


def test_a_table_in_the_prompt_becomes_a_slot():
    def table(dice):
        return "\n".join(",".join(dice.choices(["yes", "no"], k=200)) for _ in range(30))

    assert set(sort([f"{POLICY}\nThe stock:\n{table(random.Random(n))}" for n in range(10)])[0]) == {0}


def test_two_prompts_in_a_split_test_stay_two():
    assert sort([POLICY.replace("polite", ["polite", "blunt"][n % 2]) for n in range(30)])[0] == [0, 1] * 15


def test_a_word_with_a_capital_is_an_edit_once_other_slots_have_varied():
    prompts = [FILLS["name"](n) for n in range(14)]
    assert (
        sort([*prompts[:7], *[it.replace("English", "French") for it in prompts[7:]]])[0] == [0] * 7 + [1] * 7
    )


def test_a_sentence_beside_the_passages_can_be_edited():
    def prompt(n, last):
        return "Context:\n" + "\n".join(passages(n)) + f"\n{last}\n{POLICY}"

    numbers, templates = sort(
        [prompt(n, "Use only these." if n < 10 else "Cite your source!") for n in range(20)]
    )
    assert numbers == [0] * 10 + [1] * 10 and "Cite your source!" in templates[1]


def test_apps_with_one_sentence_in_common_stay_apart():
    prompts = [f"You are a helpful assistant. {passage(n % 5)} {passage(n % 5 + 9)}" for n in range(30)]
    assert sort(prompts)[0] == [0, 1, 2, 3, 4] * 6


def test_memory_is_bounded_and_a_used_version_outlasts_a_flood(monkeypatch):
    monkeypatch.setattr(prompt_versions, "MOST_VERSIONS", 20)
    flood = [" ".join(f"{word}{'x' * (n % 50)}{'y' * (n // 50)}" for word in WORDS) for n in range(200)]
    versions = Versions("main")
    first, _ = versions.place(POLICY, 0)
    first.sessions = 2
    for prompt in flood:
        versions.place(prompt, 1)
    assert versions.size < 20 * max(map(len, flood)) and versions.place(POLICY, 2)[0] is first


@needs_runs
def test_real_text_as_passages_in_a_real_prompt():
    policy = airline()[0]["messages"][0]["content"]
    said = [[it["content"] for it in run["messages"][1:] if it.get("content")] for run in airline()]
    prompts = [f"{policy}\nYou talk to {NAMES[n % 7]}.\n\n" + "\n".join(said[n][1:4]) for n in range(200)]
    edited = [prompt.replace("within 24 hours", "within 48 hours") for prompt in prompts[100:]]
    numbers, templates = sort([*prompts[:100], *edited])
    assert numbers == [0] * 100 + [1] * 100, [it[-300:] for it in templates]
