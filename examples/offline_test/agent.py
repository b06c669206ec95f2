"""A small tool-using agent. It knows nothing of Steptape."""

import json
import sys
from datetime import UTC, datetime

from openai import OpenAI

STOCK = {"kettle": 0, "teapot": 12}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "count_stock",
            "description": "How many of an item the shop has.",
            "parameters": {"type": "object", "properties": {"item": {"type": "string"}}},
        },
    }
]


def count_stock(item):
    return f"{STOCK.get(item, 0)} in stock"


def answer(question):
    client = OpenAI()
    messages = [
        {"role": "system", "content": f"You work in a tea shop. Today is {datetime.now(UTC):%Y-%m-%d}."},
        {"role": "user", "content": question},
    ]
    while True:
        reply = client.chat.completions.create(model="gpt-4.1-mini", messages=messages, tools=TOOLS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = count_stock(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


if __name__ == "__main__":
    print(answer(" ".join(sys.argv[1:]) or "Do you have a kettle, or else a teapot?"))
