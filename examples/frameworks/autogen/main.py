"""AutoGen: a planner, which uses a researcher as a tool, takes turns with a writer."""

import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_agentchat.tools import AgentTool
from autogen_ext.models.openai import OpenAIChatCompletionClient

MODEL = "gpt-4.1-mini"
QUERY = "Where should I walk today, Oslo or Lisbon? E-mail your advice to me@example.com."


def get_weather(city: str) -> str:
    """The weather in a city now."""
    return f"{city}: {len(city) * 3} °C and dry"


def send_email(to: str, body: str) -> str:
    """Send an e-mail."""
    print(f"[pretend e-mail to {to}] {body}")
    return "Sent."


async def main() -> None:
    client = OpenAIChatCompletionClient(model=MODEL, parallel_tool_calls=False)

    def agent(name: str, instructions: str, tool) -> AssistantAgent:
        return AssistantAgent(name, client, tools=[tool], system_message=instructions, max_tool_iterations=5)

    researcher = agent("researcher", "Look up the weather.", get_weather)
    planner = agent(
        "planner", "Have the facts researched.", AgentTool(researcher, return_value_as_last_message=True)
    )
    writer = agent("writer", "Write the advice and send it.", send_email)
    result = await RoundRobinGroupChat([planner, writer], max_turns=2).run(task=QUERY)
    print(result.messages[-1].to_text())
    await client.close()


if __name__ == "__main__":
    asyncio.run(main())
