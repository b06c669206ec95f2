"""Short ways to record, replay and count."""

from tests.support import Agent, weather


def run_weather(url, api="chat", query=weather.QUERY, tool=weather.get_weather, **options):
    agent = Agent(url, api, tools=[tool], **options)
    agent.run(query)
    return agent


def new_session(proxy):
    """Its id, and the URL that records into it."""
    session = proxy.api.start_session()
    return session, f"{proxy.url}/s/{session}"


def record(proxy, api="chat", **options):
    session, url = new_session(proxy)
    agent = run_weather(url, api, **options)
    proxy.provider.requests.clear()
    return session, agent


def new_replay(proxy, session, **options):
    replay = proxy.api.create_replay(session, **options).id
    return replay, f"{proxy.url}/r/{replay}"


def counts(proxy, replay):
    """Served, live, missed and unused."""
    found = proxy.api.call("GET", f"/api/replays/{replay}")
    assert list(found) == ["served", "live", "missed", "unused"]
    return tuple(found.values())


def received(agent):
    return [(answer.status, answer.response.content) for answer in agent.answers]
