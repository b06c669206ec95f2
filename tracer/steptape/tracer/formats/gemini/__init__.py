"""Gemini's generateContent, as the Gemini API and Vertex speak it."""

from collections.abc import Container, Mapping, Sequence
from urllib.parse import quote

from steptape.tracer.conversation import Reply
from steptape.tracer.errors import UnreadableError
from steptape.tracer.formats.base import Document, ReplyReader
from steptape.tracer.formats.credentials import key_header
from steptape.tracer.formats.gemini import request
from steptape.tracer.formats.gemini.bill import items
from steptape.tracer.formats.gemini.reply import GeminiReader
from steptape.tracer.formats.gemini.request import MODEL_CALL, repeated
from steptape.tracer.formats.gemini.schema import camel, spelled
from steptape.tracer.formats.sse import write_event
from steptape.tracer.jsontext import dumps_exact, loads_exact

_STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    402: "FAILED_PRECONDITION",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class Gemini:
    name = "gemini"
    stream_content_type = "text/event-stream"

    bill_items = staticmethod(items)
    parse_request = staticmethod(request.parse_request)

    def handles(self, path: str) -> bool:
        return MODEL_CALL.search(path) is not None

    def reader(self, status: int) -> ReplyReader:
        return GeminiReader(status)

    def key_header(self, path: str, key: str) -> tuple[str, str]:
        return key_header(path, key, "x-goog-api-key")

    def error_body(self, status: int, code: str, message: str) -> bytes:
        return dumps_exact(_error(status, code, message))

    def error_event(self, status: int, code: str, message: str) -> bytes:
        return write_event(_error(status, code, message))

    def keep_alive(self, reply: Reply) -> bytes:
        """A blank line, because a comment crashes google-genai."""
        return b"\n"

    def ask_usage(self, body: bytes, document: Document) -> bytes | None:
        return None

    def replace_results(
        self, document: Document, texts: Mapping[int, str], errors: Container[int] = ()
    ) -> Document:
        parts = [
            camel(part)
            for content in repeated(document["contents"])
            for part in repeated(content.get("parts"))
        ]
        results = [part["functionResponse"] for part in parts if part.get("functionResponse") is not None]
        for position, result in enumerate(results):
            if position in texts:
                result["response"] = _response(texts[position])
        return document

    def replace_model(self, path: str, document: Document, model: str) -> tuple[str, Document]:
        model = model.removeprefix("models/")
        if call := MODEL_CALL.search(path):
            path = path[: call.start("model")] + quote(model, safe="@") + path[call.end("model") :]
        return path, document | {"model": f"models/{model}"} if "model" in document else document

    def replace_system(self, document: Document, system: str) -> Document:
        key = spelled(document, "systemInstruction")
        document.pop(key, None)
        return document | {key: {"parts": [{"text": system}]}} if system else document

    def answer_calls(self, document: Document, reply: Reply, errors: Sequence[str]) -> Document:
        results = [
            {"name": call.name, "response": {"error": error}} | ({"id": call.id} if call.id else {})
            for call, error in zip(reply.message.calls, errors, strict=True)
        ]
        answer = {"role": "user", "parts": [{"functionResponse": result} for result in results]}
        said = reply.document["candidates"][0]["content"]
        contents = [{"role": "user"} | content for content in repeated(document["contents"])]
        return document | {"contents": [*contents, said, answer]}

    def inline_history(self, document: Document, earlier: Sequence[tuple[Document, Reply]]) -> Document:
        """Every generateContent request holds its whole history."""
        return document


def _response(text: str) -> Document:
    """A result has to be an object."""
    try:
        parsed = loads_exact(text)
    except UnreadableError:
        parsed = None
    return parsed if type(parsed) is dict else {"output": text}


def _error(status: int, code: str, message: str) -> Document:
    name = _STATUS_NAMES.get(status) or ("INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": code, "domain": "steptape"}
    return {"error": {"code": status, "message": message, "status": name, "details": [info]}}
