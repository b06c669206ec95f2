"""LangGraph: a planner uses a researcher as a tool, then the graph passes its findings to a writer."""

from langchain.agents import create_agent
from langgraph.graph import START, MessagesState, StateGraph

MODEL = "openai:gpt-4.1-mini"
QUERY = "Where should I walk today, Oslo or Lisbon? E-mail your advice to me@example.com."


def get_weather(city: str) -> str:
    """The weather in a city now."""
    return f"{city}: {len(city) * 3} °C and dry"


def send_email(to: str, body: str) -> str:
    """Send an e-mail."""
    print(f"[pretend e-mail to {to}] {body}")
    return "Sent."


researcher = create_agent(MODEL, [get_weather], system_prompt="Look up the weather.", name="researcher")


def research(task: str) -> str:
    """Give the researcher a task."""
    return researcher.invoke({"messages": [("user", task)]})["messages"][-1].text


planner = create_agent(MODEL, [research], system_prompt="Have the facts researched.", name="planner")
writer = create_agent(MODEL, [send_email], system_prompt="Write the advice and send it.", name="writer")

graph = StateGraph(MessagesState).add_sequence([("planner", planner), ("writer", writer)])
graph.add_edge(START, "planner")

if __name__ == "__main__":
    print(graph.compile().invoke({"messages": [("user", QUERY)]})["messages"][-1].text)
