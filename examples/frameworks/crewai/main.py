"""CrewAI: a planner delegates to a researcher, and the crew's next task goes to a writer."""

from crewai import Agent, Crew, Task
from crewai.tools import tool

MODEL = "openai/gpt-4.1-mini"
QUERY = "Where should I walk today, Oslo or Lisbon? E-mail your advice to me@example.com."


@tool
def get_weather(city: str) -> str:
    """The weather in a city now."""
    return f"{city}: {len(city) * 3} °C and dry"


@tool
def send_email(to: str, body: str) -> str:
    """Send an e-mail."""
    print(f"[pretend e-mail to {to}] {body}")
    return "Sent."


def agent(role: str, goal: str, **options) -> Agent:
    return Agent(role=role, goal=goal, backstory="You work at a travel desk.", llm=MODEL, **options)


planner = agent("planner", "Have the facts researched.", allow_delegation=True)
researcher = agent("researcher", "Look up the weather.", tools=[get_weather])
writer = agent("writer", "Write the advice and send it.", tools=[send_email])
tasks = [
    Task(description=f"Gather the facts for: {QUERY}", expected_output="The facts.", agent=planner),
    Task(description=f"Answer: {QUERY}", expected_output="The advice that was sent.", agent=writer),
]

if __name__ == "__main__":
    print(Crew(agents=[planner, researcher, writer], tasks=tasks).kickoff().raw)
