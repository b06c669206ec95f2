"""OpenAI Agents SDK: a planner uses a researcher as a tool, then hands off to a writer."""

from agents import Agent, Runner, function_tool

MODEL = "gpt-4.1-mini"
QUERY = "Where should I walk today, Oslo or Lisbon? E-mail your advice to me@example.com."


@function_tool
def get_weather(city: str) -> str:
    """The weather in a city now."""
    return f"{city}: {len(city) * 3} °C and dry"


@function_tool
def send_email(to: str, body: str) -> str:
    """Send an e-mail."""
    print(f"[pretend e-mail to {to}] {body}")
    return "Sent."


researcher = Agent(name="researcher", instructions="Look up the weather.", model=MODEL, tools=[get_weather])
writer = Agent(name="writer", instructions="Write the advice and send it.", model=MODEL, tools=[send_email])
planner = Agent(
    name="planner",
    instructions="Have the facts researched, then hand off to the writer.",
    model=MODEL,
    tools=[researcher.as_tool("researcher", "Give the researcher a task.")],
    handoffs=[writer],
)

if __name__ == "__main__":
    print(Runner.run_sync(planner, QUERY).final_output)
