"""The analysers, in the order in which they see a batch."""

from steptape.proxy.relay.upstreams import Upstreams
from steptape.tracer.pricing import Pricer
from steptape.tracer.store.analysis.cache import CacheLosses
from steptape.tracer.store.analysis.prompts import Prompts
from steptape.tracer.store.analysis.work import Analyser


def analysers(pricer: Pricer, upstreams: Upstreams) -> list[Analyser]:
    return [Prompts(), CacheLosses(pricer, upstreams.provider_of)]
