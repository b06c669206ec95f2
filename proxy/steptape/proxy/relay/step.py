"""One request on its way through the proxy. Each stage of the pipeline fills in its part."""

import re
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from steptape.proxy.faults import Faults
from steptape.proxy.grouping.lines import Line, Link, Place
from steptape.proxy.relay.inbound import Inbound
from steptape.proxy.relay.upstreams import Target
from steptape.proxy.sessions import SessionState
from steptape.tracer import jsontext
from steptape.tracer.conversation import Reply, Request, ToolCall, Usage
from steptape.tracer.errors import SteptapeError, TooDeepError, UnreadableError
from steptape.tracer.formats import registry
from steptape.tracer.formats.base import Document, WireFormat
from steptape.tracer.formats.credentials import credentials_in
from steptape.tracer.formats.other import requested_model
from steptape.tracer.masking.redactor import Redactor
from steptape.tracer.records import ApprovalRecord, StepRecord, new_id
from steptape.tracer.sizes import Sizes, estimate_input_tokens, request_sizes

if TYPE_CHECKING:
    from steptape.proxy.budgets.meters import Meter
    from steptape.proxy.guards.policy import Ruling
    from steptape.proxy.relay.transfer import Transfer

# A placeholder key such as "ollama" or "anything" is also a word that prompts use.
LOOKS_SECRET = re.compile(r"(?=.*[\d_-])\S{8,}|\S{16,}")


class Step:
    def __init__(self, inbound: Inbound) -> None:
        self.id = new_id()
        self.inbound = inbound
        self.started_at = inbound.arrived_at
        self.key_hash = inbound.key_hash()
        self.wire: WireFormat | None = None
        self.request: Request | None = None
        """With `wire`, None unless this is a model call that could be parsed."""
        self.model: str | None = None
        self.unparsed_generation: str | None = None
        """Why Steptape cannot see what this request generates."""
        self._parsed: Any = None
        self.credentials: list[str] = []
        self._in_body: list[str] = []
        """The credentials that the request's body repeats. It may be long, so it is searched once."""
        self.sizes = Sizes()
        self.trimmed_tokens: int | None = None

        # Calls that belong to no session share one id a day, which the session list leaves out.
        loose = inbound.session or time.strftime("other-%Y-%m-%d", time.gmtime(self.started_at))
        self.place = Place(line=Line(session_id=loose, agent_id=self.id, agent="main", turn_index=0))
        self.pin = inbound.session
        self.session = SessionState()
        self.index: int | None = None
        self.meters: list[Meter] = []

        self.upstream: Target | None = None
        self.sent_path = inbound.path
        self.sent_body: bytes | None = None
        self.hides_usage = False
        self.replays: StepRecord | None = None
        self.was_sent = False
        self.transfer: Transfer | None = None
        self.reply = Reply()
        self.rulings: list[Ruling] = []
        """One for each of the reply's calls that the app would run, if any rule is set."""
        self.denials = 0
        """How often the model has been told to try again."""
        self.tries_again = False
        self.held_until: float | None = None
        self.approvals: list[ApprovalRecord] = []
        self.approved: list[ToolCall] = []
        """The calls that a person has let through."""
        self.error: SteptapeError | None = None
        self.aborted = False
        self.usage: Usage | None = None
        self.ended_at = self.started_at
        self.link: Link | None = None
        self.link_keys: list[int] = []

    def parse(self, faults: Faults) -> None:
        self.unparsed_generation = "Steptape failed to parse it"
        with faults.survived("parsing"):
            try:
                self.unparsed_generation = self._parse()
            except TooDeepError:
                self.error = TooDeepError("The body's JSON is nested beyond Steptape's limit of 900 levels.")

    def _parse(self) -> str | None:
        inbound = self.inbound
        self._note_credentials(inbound.credentials())
        document = _document(inbound.body)
        self._note_credentials(credentials_in(document))
        if masking := self.masking():
            document = _document(masking.body(inbound.body))
        route = inbound.route
        self.model = requested_model(route, document)
        if wire := registry.for_request(inbound.method, route):
            try:
                self.request, self.wire = wire.parse_request(route, document), wire
            except UnreadableError as error:
                return f"its body is not a readable {wire.name} request ({error})"
            self.model, self.sizes = self.request.model, request_sizes(self.request)
            self._parsed = document
            return "in background mode the reply is fetched later" if self.request.background else None
        if registry.may_generate(inbound.method, route, document):
            return f"Steptape does not parse the format of {route}"
        return None

    def _note_credentials(self, found: Iterable[str]) -> None:
        values = {value.rpartition(" ")[2] for value in found}
        secrets = [value for value in values if LOOKS_SECRET.fullmatch(value)]
        self.credentials += secrets
        self._in_body += [value for value in secrets if value.encode() in self.inbound.body]

    def ask_usage(self) -> None:
        """Have a stream report its usage, where the app did not ask and the upstream lets us."""
        if self.wire and self.request and self.request.stream and self.upstream and self.upstream.ask_usage:
            is_as_parsed = self.sent_body is None and not self._in_body
            document = self._parsed if is_as_parsed else self.document()
            if asking := self.wire.ask_usage(self.sent_body or self.inbound.body, document):
                self.sent_body, self.hides_usage = asking, True

    def masking(self, *others: bytes) -> Redactor | None:
        """What takes this request's credentials out of a record, if its body or another repeats one."""
        repeated = [
            value
            for value in self.credentials
            if value in self._in_body or any(value.encode() in other for other in others)
        ]
        return Redactor([re.escape(value) for value in repeated]) if repeated else None

    def document(self) -> Document:
        """The request as it would now be sent, for editing."""
        document: Document = jsontext.loads_exact(self.sent_body or self.inbound.body)
        return document

    def rewrite(self, document: Document, path: str | None = None) -> None:
        """Send this upstream instead. The app's own request is recorded too."""
        self.sent_body = jsontext.dumps_exact(document)
        if path is not None and self.wire:
            self.sent_path = path
        if self.wire:
            self.model = self.wire.parse_request(self.sent_path.partition("?")[0], document).model

    def again(self, faults: Faults) -> "Step":
        """A further model call for the same request of the app."""
        step = Step(self.inbound)
        step.parse(faults)
        step.started_at, step.denials = time.time(), self.denials + 1
        step.pin, step.session, step.upstream = self.pin, self.session, self.upstream
        step.sizes, step.sent_path, step.hides_usage = self.sizes, self.sent_path, self.hides_usage
        step.place = Place(line=self.place.line, previous=self.place.previous, linked_by="denied_call")
        return step

    @property
    def user(self) -> str | None:
        """The user that this very request names."""
        return self.inbound.label("user") or (self.request.user if self.request else None)

    @property
    def shape(self) -> WireFormat:
        """The API whose errors the app understands."""
        return self.wire or registry.error_format(self.inbound.route, self.inbound.header)

    @property
    def estimated_input_tokens(self) -> int:
        earlier = self.place.previous
        size, tokens = (earlier.sizes.total, earlier.tokens) if earlier else (0, 0)
        return estimate_input_tokens(self.sizes.total, size, tokens)

    @property
    def is_held(self) -> bool:
        return self.held_until is not None

    @property
    def is_withheld(self) -> bool:
        """The app gets nothing of this step, for now or for good."""
        return self.is_held or self.tries_again


def _document(body: bytes) -> Any:
    try:
        return jsontext.loads(body) if body else None
    except TooDeepError:
        raise
    except UnreadableError:
        return None
