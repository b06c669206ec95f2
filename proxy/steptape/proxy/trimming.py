"""Cutting old, oversized tool results out of a request before it is forwarded."""

from msgspec.structs import replace

from steptape.proxy.settings import Context
from steptape.proxy.values.steps import Placed
from steptape.tracer.conversation import Request, after_last_reply
from steptape.tracer.sizes import BYTES_PER_TOKEN, text_size, tokens_in

_MARKER = "\n[... Steptape trimmed about {} tokens of this tool result ...]\n"


def trim(placed: Placed, settings: Context) -> Placed:
    wire, request = placed.parsed.wire, placed.parsed.request
    if settings.max_tool_result_tokens is None or not (wire and request) or request.is_fixed:
        return placed
    if placed.body:  # A fork has edited the request already.
        request = wire.parse_request(placed.parsed.inbound.route, placed.document())
    cuts, saved = cut_results(request, settings.max_tool_result_tokens, settings.keep_recent_results)
    if not cuts:
        return placed
    sizes = replace(placed.sizes, results=max(0, placed.sizes.results - saved))
    errors = {number for number, result in enumerate(request.results) if result.is_error}
    trimmed = placed.rewritten(wire.replace_results(placed.document(), cuts, errors))
    return replace(trimmed, sizes=sizes, trimmed_tokens=tokens_in(saved))


def cut_results(request: Request, max_tokens: int, keep_recent: int) -> tuple[dict[int, str], int]:
    """The new texts by result number, and the bytes saved."""
    results = request.results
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
