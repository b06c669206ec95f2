"""Runs an experiment's tries, a few at once, and checks each as it ends."""

import queue
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from steptape.cli.experiments.checks import Check, CheckError
from steptape.client.experiments import Subject, Tried
from steptape.tracer.errors import SteptapeError
from steptape.tracer.records import Checked, TrialRecord

ATTEMPTS = 7
"""At a try that the provider keeps turning away. The waits between them add up to a minute."""
_FIRST_WAIT_S, _LONGEST_WAIT_S = 1.0, 60.0
_OVER_BUDGET = "Not tried: the experiment's --max-cost is used up."


@dataclass(eq=False)
class _Trial:
    subject: Subject
    tries_left: int
    before: Checked | None = None
    after: list[Checked] = field(default_factory=list)
    error: str | None = None
    lost_tries: int = 0

    def record(self) -> TrialRecord:
        return TrialRecord(
            experiment_id="",
            session_id=self.subject.session,
            before=self.before,
            after=tuple(self.after),
            error=self.error,
            lost_tries=self.lost_tries,
        )


class Schedule:
    """The check runs in the calling thread, one call at a time, so it need not be thread-safe."""

    def __init__(self, attempt: Callable[[Subject], Tried], check: Check, repeat: int, jobs: int) -> None:
        self._attempt, self._check, self._repeat, self._jobs = attempt, check, repeat, jobs
        self._ended: queue.Queue[tuple[_Trial, Tried]] = queue.Queue()
        self._open: set[_Trial] = set()
        self._resume_at = 0.0
        self._is_stopped = threading.Event()

    def run(self, subjects: Sequence[Subject]) -> Iterator[TrialRecord]:
        """Gives each session's trial once all its tries have ended."""
        waiting, due, running = deque(subjects), deque[_Trial](), 0
        while waiting or due or running:
            if running < self._jobs and due:
                # A daemon, so that Ctrl+C need not wait for a provider that hangs.
                threading.Thread(target=self._try, args=[due.popleft()], daemon=True).start()
                running += 1
                continue
            if running < self._jobs and waiting:
                trial = self._begin(waiting.popleft())
                due += [trial] * trial.tries_left
            else:
                trial, running = self._take_next(), running - 1
            if not trial.tries_left:
                self._open.discard(trial)
                yield trial.record()

    def stop(self) -> list[TrialRecord]:
        """Start no more tries. Gives the unfinished trials that have a result so far."""
        self._is_stopped.set()
        return [trial.record() for trial in self._open if trial.after]

    def _begin(self, subject: Subject) -> _Trial:
        """Nothing is spent on a session whose recording the check cannot judge."""
        if subject.before is None or self._is_stopped.is_set():
            return _Trial(subject, 0, error=subject.error or _OVER_BUDGET)
        try:
            trial = _Trial(subject, self._repeat, self._check(subject.before, subject.step_id))
        except CheckError as error:
            return _Trial(subject, 0, error=str(error))
        self._open.add(trial)
        return trial

    def _take_next(self) -> _Trial:
        while True:
            try:
                trial, tried = self._ended.get(timeout=0.2)  # Windows cannot interrupt an endless wait.
                break
            except queue.Empty:
                continue
        try:
            if not tried.after:
                raise CheckError(tried.error)
            trial.after.append(self._check(tried.after, tried.step_id))
        except CheckError as error:
            trial.error, trial.lost_tries = str(error), trial.lost_tries + 1
        trial.tries_left -= 1
        return trial

    def _try(self, trial: _Trial) -> None:
        try:
            tried = self._with_back_off(trial.subject)
        except Exception as error:
            tried = Tried(error=str(error) if isinstance(error, SteptapeError) else repr(error))
        if tried.is_over_budget:
            self._is_stopped.set()
        self._ended.put((trial, tried))

    def _with_back_off(self, subject: Subject) -> Tried:
        """A rate limit is the account's, so one 429 makes every thread wait."""
        for attempt in range(ATTEMPTS):
            pause = self._resume_at - time.monotonic()
            if self._is_stopped.wait(pause * random.uniform(1, 1.25) if pause > 0 else 0):
                return Tried(error=_OVER_BUDGET)
            if (tried := self._attempt(subject)).retry_after_s is None:
                break
            wait = min(tried.retry_after_s or _FIRST_WAIT_S * 2**attempt, _LONGEST_WAIT_S)
            self._resume_at = max(self._resume_at, time.monotonic() + wait)
        return tried
