"""Sessions that must never get another reply."""

SESSION = "x-steptape-session"


def blocked_agents(proxy):
    """Under `max_steps = 2`: a stopped session and a spent one, each with a pin and without."""
    agents = []
    for name in ("stopped", "spent"):
        for headers in ({SESSION: name}, {}):
            agents.append(agent := proxy.agent(headers=headers))
            session = agent.ask(f"Begin {name} {headers}").session
            if name == "stopped":
                proxy.api.stop_session(session)
            else:
                assert agent.ask("More.").status == 200
            agent.add_query("Go on.")
    return agents


def statuses(agents):
    return [agent.send().status for agent in agents]
