"""Tells the user why a request has no recorded reply, and what to do about it."""

from collections.abc import Callable

from steptape.client.replays import Miss
from steptape.proxy.replay.recording import Entry
from steptape.tracer.matching import Difference, Form, Ignore, first_difference


def explain(form: Form, nearest: Entry | None, ignore: Ignore, mask: Callable[[str], str]) -> Miss:
    if nearest is None:
        kind = mask(form.get("request", "model call"))
        return Miss(f"The recording has no {kind}, nor anything like it. Record the run again.", None, None)
    step = nearest.reference
    if (difference := first_difference(nearest.form, form, ignore, mask)) is None:
        message = (
            f"This request equals {step.label} of the recording, which is used up: "
            "the app now sends it more often than it did then."
        )
        return Miss(message, step, None)
    message = (
        f"No recorded request matches this one. The nearest is {step.label}, "
        f"which first differs {difference.describe()}. {_advice(difference, nearest)}"
    )
    return Miss(message, step, difference)


def _advice(difference: Difference, nearest: Entry) -> str:
    index = nearest.step.step_index
    fork = "record the run again" if index is None else f"go live from there with --from-step {index}"
    if not difference.ignorable:
        return f"No --ignore pattern can cover that: undo the change, or {fork}."
    flags = " ".join(f"--ignore {name}" for name in difference.covered_by or ["PATTERN"])
    return f"To ignore it, add {flags} (or `ignore` under [replay] in steptape.toml). Or {fork}."
