"""Cutting old, oversized tool results out of a request before it is forwarded."""

from msgspec.structs import replace

from steptape.proxy.relay.step import Step
from steptape.proxy.settings import Context
from steptape.tracer.conversation import Request, after_last_reply
from steptape.tracer.sizes import BYTES_PER_TOKEN, text_size, tokens_in

_MARKER = "\n[... Steptape trimmed about {} tokens of this tool result ...]\n"


def trim(step: Step, settings: Context) -> None:
    if settings.max_tool_result_tokens is None or step.wire is None:
        return
    # A fork may have edited the request already.
    request = step.wire.parse_request(step.inbound.route, step.document()) if step.sent_body else step.request
    assert request
    cuts, saved = cut_results(request, settings.max_tool_result_tokens, settings.keep_recent_results)
    if cuts:
        step.rewrite(step.wire.replace_results(step.document(), cuts))
        step.sizes = replace(step.sizes, results=max(0, step.sizes.results - saved))
        step.trimmed_tokens = tokens_in(saved)


def cut_results(request: Request, max_tokens: int, keep_recent: int) -> tuple[dict[int, str], int]:
    """The new texts by result number, and the bytes saved."""
    results = [result for message in request.messages for result in message.results]
    unseen = sum(len(message.results) for message in after_last_reply(request.messages))
    old = results[: max(0, len(results) - max(keep_recent, unseen))] if keep_recent else results
    cuts, saved = {}, 0
    for number, result in enumerate(old):
        shorter = shorten(result.text, max_tokens)
        if (gain := text_size(result.text) - text_size(shorter)) > 0:
            cuts[number] = shorter
            saved += gain
    return cuts, saved


def shorten(text: str, max_tokens: int) -> str:
    """Keep the start and the end. It depends on the text alone, so prompt caching keeps working."""
    room = max_tokens * BYTES_PER_TOKEN
    if text_size(text) <= room:
        return text
    data, tail = text.encode(), room // 3
    start, end = data[: room - tail].decode(errors="ignore"), data[-tail:].decode(errors="ignore")
    return start + _MARKER.format(tokens_in(len(data) - room)) + end
