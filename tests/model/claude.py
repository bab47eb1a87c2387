"""The simulated model: a pure function of the request and the plan, so it cannot tell a kill or a retry happened."""

import json

from lobes.testing import Reply

from .plans import AGENTS


def blocks_in(request, role):
    for message in request["messages"]:
        if message["role"] == role:
            content = message["content"]
            yield from [{"type": "text", "text": content}] if isinstance(content, str) else content


def respond(plan, run, request):
    """The step that the conversation has reached, and the reply to it."""
    said = list(blocks_in(request, "assistant"))
    results = [it for it in blocks_in(request, "user") if it["type"] == "tool_result"]
    tries = {use.n: [] for use in plan.uses}
    for block in said:
        if block["type"] == "tool_use" and _number(block["input"]) in tries:
            result = next(it for it in results if it["tool_use_id"] == block["id"])
            results.remove(result)
            tries[_number(block["input"])].append(result)

    def is_due(use):
        return not tries[use.n] or (plan.insists and len(tries[use.n]) == 1 and tries[use.n][0].get("is_error"))

    def is_over(step):
        if step.kind == "calls":
            return not any(map(is_due, step.uses))
        if step.kind == "pause":
            return any(it.get("id") == f"srvtoolu_{step.n}" for it in said)
        return step.kind == "draft" and any(f"Draft {step.n}." in it.get("text", "") for it in said)

    step = next(step for step in plan.steps if not is_over(step))
    content, stop_reason = [], None
    if request["messages"][-1]["role"] == "assistant":
        content.append({"type": "web_search_tool_result", "tool_use_id": said[-1]["id"], "content": []})
    if step.kind == "calls":
        content.append(_text("One moment."))
        for index, use in enumerate(filter(is_due, step.uses)):
            args = {"prompt": f"Task {run}/{use.n}."} if use.tool in AGENTS else {"run": run, "n": use.n}
            call = {"type": "tool_use", "name": use.tool, "input": args}
            content.append(call | {"id": f"call_{index}"} if plan.reuses_ids else call)
    elif step.kind == "pause":
        search = {"type": "server_tool_use", "id": f"srvtoolu_{step.n}", "name": "web_search", "input": {"query": "q"}}
        content += [_text(plan.words(step)), search] if plan.words(step) else [search]
        stop_reason = "pause_turn"
    elif step.kind == "draft" or plan.ending == "rejected":
        content.append(_said(plan, f"Draft {step.n}.", count=0))
    else:
        heard = [it["content"][0]["text"] for use in plan.uses for it in tries[use.n] if not it.get("is_error")]
        content.append(_said(plan, plan.conclusion(heard), count=1))
        stop_reason = {"refused": "refusal", "cut": "max_tokens"}.get(plan.ending)
    return step, Reply(content=content, stop_reason=stop_reason)


def _number(args):
    return args["n"] if "n" in args else int(args["prompt"].split("/")[1].rstrip("."))


def _said(plan, text, count):
    return _text(json.dumps({"text": text, "count": count}) if plan.form == "typed" else text)


def _text(text):
    return {"type": "text", "text": text}
