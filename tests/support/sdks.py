"""Tool loops run by the real SDKs, each with its own runner where it has one.

    text = run_sdk("anthropic", proxy.url, "Weather in Oslo?", tools=[get_weather], stream=True)

The names in `SDKS` are those of `APIS`, and two more that differ in who holds the history. A tool needs type
annotations and a docstring. Errors are the SDK's own, and its retries are left on.
"""

import json
from functools import partial

KEY = "scripted-key"


def run_sdk(sdk, url, query, tools=(), stream=False):
    return SDKS[sdk](url, query, list(tools), stream)


def _schema(tool):
    from pydantic import TypeAdapter

    return {"name": tool.__name__, "description": tool.__doc__, "parameters": TypeAdapter(tool).json_schema()}


def _use(tools, name, arguments):
    return str({tool.__name__: tool for tool in tools}[name](**json.loads(arguments)))


def _chat(url, query, tools, stream):
    import openai

    messages = [{"role": "user", "content": query}]
    declared = [{"type": "function", "function": _schema(tool) | {"strict": True}} for tool in tools]
    request = {"model": "gpt-4.1-mini", "messages": messages, "tools": declared or openai.omit}
    with openai.OpenAI(base_url=f"{url}/openai/v1", api_key=KEY) as client:
        while True:
            if stream:
                with client.chat.completions.stream(**request) as events:
                    message = events.get_final_completion().choices[0].message
            else:
                message = client.chat.completions.create(**request).choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            for call in message.tool_calls:
                result = _use(tools, call.function.name, call.function.arguments)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def _responses(url, query, tools, stream, chained):
    import openai

    declared = [{"type": "function", **_schema(tool)} for tool in tools]
    request = {"model": "gpt-5-mini", "input": [{"role": "user", "content": query}], "tools": declared}
    with openai.OpenAI(base_url=f"{url}/openai/v1", api_key=KEY) as client:
        while True:
            if stream:
                with client.responses.stream(**request) as events:
                    reply = events.get_final_response()
            else:
                reply = client.responses.create(**request)
            results = [
                {
                    "type": "function_call_output",
                    "call_id": c.call_id,
                    "output": _use(tools, c.name, c.arguments),
                }
                for c in reply.output
                if c.type == "function_call"
            ]
            if not results:
                return reply.output_text
            if chained:
                request |= {"previous_response_id": reply.id, "input": results}
            else:
                request["input"] += [*reply.output, *results]


def _anthropic(url, query, tools, stream, **options):
    import anthropic

    with anthropic.Anthropic(base_url=f"{url}/anthropic", api_key=KEY) as client:
        runner = client.beta.messages.tool_runner(
            model="claude-sonnet-4-6",
            max_tokens=1024,
            messages=[{"role": "user", "content": query}],
            tools=[anthropic.beta_tool(tool) for tool in tools],
            stream=stream,
            **options,
        )
        return "".join(block.text for block in runner.until_done().content if block.type == "text")


def _gemini(url, query, tools, stream):
    from google import genai

    with genai.Client(api_key=KEY, http_options={"base_url": f"{url}/gemini"}) as client:
        chat = client.chats.create(model="gemini-2.5-flash", config={"tools": tools})
        if not stream:
            return chat.send_message(query).text
        text = ""
        for chunk in chat.send_message_stream(query):
            text = "" if chunk.function_calls else text + (chunk.text or "")
        return text


SDKS = {
    "chat": _chat,
    "responses": partial(_responses, chained=False),
    "responses-chained": partial(_responses, chained=True),
    "anthropic": _anthropic,
    "anthropic-unthreaded": partial(_anthropic, thread=False),
    "gemini": _gemini,
}
