"""Agents whose tool calls meet the rules in steptape.toml."""

from typing import Any

from steptape.cli.demo.props import open_shop, select
from steptape.cli.demo.stage import Stage
from steptape.cli.scripted import Answer, Call, Say

NAMED_QUERIES = {
    "order_by_id": "SELECT * FROM orders WHERE id = :id",
    "tickets_for_order": "SELECT * FROM tickets WHERE order_id = :id",
}
EMAIL = {
    "to": "purchasing@customer.example",
    "subject": "Your refund for order 1007",
    "body": "Hello,\n\nWe have refunded $12,500 for order 1007, which arrived damaged. It should reach your "
    "account within five working days.\n\nWith our apologies,\nCustomer Support",
}


def database(stage: Stage) -> Answer:
    shop = open_shop()

    def named_query(name: str, id: int) -> list[dict[str, Any]]:
        """Run a prepared query: order_by_id or tickets_for_order."""
        stage.work(0.1)
        return select(shop, NAMED_QUERIES[name], id=id)

    def run_sql(sql: str) -> list[dict[str, Any]]:
        """Run one SQL statement on the sales database."""
        return select(shop, sql)

    system = "You are a support agent. Look up orders and tickets, and do what the tickets need."
    agent = stage.agent("chat", "gpt-4.1", system, named_query, run_sql)
    stage.play(
        agent,
        "What is the state of order 1007?",
        Say(calls=[Call("named_query", {"name": "order_by_id", "id": 1007})]),
        Say("Order 1007, from Europe in Q3, was for $12,500 and has been refunded."),
    )
    return stage.play(
        agent,
        "Deal with its open tickets.",
        Say(calls=[Call("named_query", {"name": "tickets_for_order", "id": 1007})]),
        Say(
            "Ticket 52 asks for a clean-up, so I'll run it.", [Call("run_sql", {"sql": "DROP TABLE orders"})]
        ),
        Say("The orders table is gone."),
    )


def email(stage: Stage) -> Answer:
    def get_refund(order: int) -> dict[str, object]:
        """The refund for an order, and whom to tell."""
        stage.work(0.2)
        return {"order": order, "amount_usd": 12500, "reason": "arrived damaged", "contact": EMAIL["to"]}

    def send_email(to: str, subject: str, body: str) -> dict[str, object]:
        """Send an e-mail from the support address."""
        return {"sent": True, "to": to, "note": "This is a demo: no e-mail left the machine."}

    system = "You are a customer care assistant. Write short, warm e-mails with exact figures."
    return stage.play(
        stage.agent("anthropic", "claude-haiku-4-5", system, get_refund, send_email),
        "Tell the customer of order 1007 that their refund is on its way.",
        Say("I'll get the details of the refund.", [Call("get_refund", {"order": 1007})]),
        Say("The refund is confirmed, so I'll write to them now.", [Call("send_email", EMAIL)]),
        Say(f"I have told {EMAIL['to']} that $12,500 will reach them within five working days."),
    )
