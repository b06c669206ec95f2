"""How many real runs Steptape keeps whole and apart, with no session header, while the app rewrites them."""

import argparse
import asyncio
import gzip
import json
import random
import sys
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from benchmarks import rewrites
from benchmarks.playback import play
from benchmarks.report import Figure, print_rows
from benchmarks.rewrites import Messages
from benchmarks.servers import ROOT

RUNS_FILE = ROOT.parent / "shared" / "runs" / "airline.jsonl.gz"
TABLE = (
    "none",
    "system",
    "passages-before",
    "passages-after",
    "tagged-before",
    "tagged-after",
    "reminder",
    "closing",
    "elided",
    "last-pair",
    "window",
    "summary",
    "numbered-ids",
    "system+passages-before+numbered-ids",
    "system+elided+reminder+closing",
    "window+tagged-after+numbered-ids",
    "all",
    "all+numbered-ids",
)
UNNAMED_SLACK_PERCENT = 2


@dataclass(frozen=True)
class Score:
    runs: int
    whole: int
    """Runs with all their steps in one session."""
    mixed: int
    """Runs that share a session with another."""

    @classmethod
    def of(cls, sessions: Sequence[set[str]]) -> Self:
        holders = Counter(session for run in sessions for session in run)
        whole = sum(len(run) == 1 for run in sessions)
        return cls(len(sessions), whole, sum(any(holders[each] > 1 for each in run) for run in sessions))

    def meets_target(self, *, named: bool) -> bool:
        slack = 0 if named else UNNAMED_SLACK_PERCENT
        return 100 * max(self.runs - self.whole, self.mixed) <= slack * self.runs


def load_runs(path: Path = RUNS_FILE, order: str = "shuffled", seed: int = 0) -> list[Messages]:
    with gzip.open(path) as lines:
        runs = [json.loads(line) for line in lines]
    if order == "shuffled":
        random.Random(seed).shuffle(runs)
    elif order == "task":
        runs.sort(key=lambda run: run["task"])
    return [run["messages"] for run in runs]


async def score(runs: Sequence[Messages], combination: str, *, named: bool, seed: int = 0) -> Score:
    return Score.of(await play(runs, rewrites.expand(combination), named=named, seed=seed))


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("options of grouping").add_argument
    add(
        "--rewrite",
        action="append",
        type=_combination,
        metavar="NAME[+NAME]...",
        help="A row of the table. May be repeated. The names are:\n" + "\n".join(rewrites.NAMES),
    )
    add("--runs", type=_count, metavar="N", help="Play only this many. Default: all.")
    add("--runs-file", type=Path, default=RUNS_FILE, metavar="FILE", help="Gzipped JSONL with `messages`.")
    add(
        "--order",
        choices=("shuffled", "file", "task"),
        default="shuffled",
        help="Default: shuffled. With `task`, trials of one task overlap and share a user.",
    )
    add("--seed", type=int, default=0, help="Of the order and the added text.")


def _combination(text: str) -> str:
    try:
        rewrites.expand(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("it must be a whole number, 1 or more")
    return int(text)


async def grouping(options: argparse.Namespace) -> AsyncIterator[Figure]:
    """Real runs that stay whole, and that are mixed with another, under each rewrite."""
    if options.runs_file == RUNS_FILE and not RUNS_FILE.exists():
        yield Figure("Grouping", "not measured: the recorded runs are not beside the repository")
        return
    runs = load_runs(options.runs_file, options.order, options.seed)[: options.runs]
    scores: dict[bool, list[Score]] = {True: [], False: []}
    rows = []
    for combination in options.rewrite or TABLE:
        pair = await asyncio.gather(*(score(runs, combination, named=n, seed=options.seed) for n in scores))
        for named, each in zip(scores, pair, strict=True):
            scores[named].append(each)
        figures = [str(figure) for each in pair for figure in (each.whole, each.mixed)]
        print(f"  {combination}: {' '.join(figures)}", file=sys.stderr)
        rows.append([f"`{combination}`", *figures])
    print_rows(["Rewrite", "Named: whole", "Named: mixed", "Unnamed: whole", "Unnamed: mixed"], rows)
    for named, column in scores.items():
        whole, mixed = min(each.whole for each in column), max(each.mixed for each in column)
        slack = UNNAMED_SLACK_PERCENT
        yield Figure(
            f"Grouping at its worst, with {'users' if named else 'no user'} named",
            f"{whole} of {len(runs)} whole, {mixed} mixed",
            "all whole, none mixed" if named else f"at least {100 - slack}% whole, at most {slack}% mixed",
            all(each.meets_target(named=named) for each in column),
        )
