"""The command that tries a fix on a problem's sessions."""

import shlex


def experiment_command(problem_id: str, kind: str, tool_name: str | None) -> str:
    """It starts at the step that first called the tool, which is where another prompt can help."""
    at = f"tool:{tool_name}" if tool_name and kind != "model_error" else "last"
    return (
        f"steptape experiment --problem {problem_id} --at {shlex.quote(at)} --replace OLD NEW"
        " --check check.py:passes --max-cost 5"
    )
