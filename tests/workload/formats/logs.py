"""Small logs in the shape of each format."""

import json
from datetime import UTC, datetime

SECRET = "my private words"
EPOCH = 1_780_000_000
WORDS = " ".join(["word"] * 200)
CALLS = [(0, 2, 1000, 640, 50), (5, 6, 1400, 1000, 20), (16, 19, 2000, 1400, 70)]
"""Start, end, input, cached and output."""


def date(t):
    return datetime.fromtimestamp(EPOCH + t, UTC).isoformat().replace("+00:00", "Z")


def claude(calls=CALLS, session="s1", prefix="m", **more):
    records = [{"type": "summary", "summary": SECRET, "leafUuid": "x"}]
    for k, (start, end, tokens, cached, output) in enumerate(calls):
        usage = {
            "input_tokens": 3,
            "cache_creation_input_tokens": tokens - cached - 3,
            "cache_read_input_tokens": cached,
        }
        reply = {"id": f"{prefix}{k}", "model": "claude", "content": [{"type": "text", "text": SECRET}]}
        for kind, t, message in (
            ("user", start, {"content": SECRET}),
            ("assistant", end - 0.5, reply | {"usage": usage | {"output_tokens": 1}}),
            ("user", end - 0.25, {"content": [{"type": "tool_result", "content": SECRET}]}),
            ("assistant", end, reply | {"usage": usage | {"output_tokens": output}}),
        ):
            ids = {"parentUuid": records[-1].get("uuid"), "uuid": f"{prefix}-{len(records)}", "sessionId": session}
            records.append(ids | {"type": kind, "message": message, "timestamp": date(t), "cwd": SECRET} | more)
    return records


def codex(calls=CALLS, session="s1", **meta):
    records = [{"timestamp": date(0), "type": "session_meta", "payload": {"id": session, "cwd": SECRET} | meta}]
    total = 0
    for start, end, tokens, cached, output in calls:
        total += tokens
        last = {"input_tokens": tokens, "cached_input_tokens": cached, "output_tokens": output}
        count = {
            "type": "token_count",
            "info": {"last_token_usage": last, "total_token_usage": {"input_tokens": total}},
        }
        for t, kind, payload in (
            (start, "response_item", {"type": "message", "role": "user", "content": SECRET}),
            (start, "event_msg", {"type": "token_count", "info": None}),
            (end, "response_item", {"type": "function_call", "arguments": SECRET}),
            (end + 1, "response_item", {"type": "function_call_output", "output": SECRET}),
            (end + 1, "event_msg", count),
            (end + 2, "event_msg", count),
        ):
            records.append({"timestamp": date(t), "type": kind, "payload": payload})
    return records


def tracelab():
    return [
        {
            "session_id": "s1",
            "round_index": k,
            "prefix_tokens": cached,
            "newly_append_tokens": tokens - cached,
            "output_tokens": output,
            "tools": [{"input": SECRET}],
            "timing_events": [
                {"event_type": "tool_result", "timestamp": date(start)},
                {"event_type": "text", "timestamp": date(end)},
            ],
        }
        for k, (start, end, tokens, cached, output) in enumerate(CALLS)
    ]


def span(start, end, attributes, trace="s1", **more):
    attributes = {"gen_ai.operation.name": "chat"} | attributes
    ids = {"trace_id": trace, "span_id": f"at{start}"}
    return ids | {"start_time": date(start), "end_time": date(end), "attributes": attributes} | more


def otlp():
    def one(start, end, *counts):
        names = ("input_tokens", "cache_read.input_tokens", "output_tokens")
        pairs = zip(names, counts, strict=True)
        return {
            "traceId": "s1",
            "spanId": f"at{start}",
            "startTimeUnixNano": str((EPOCH + start) * 10**9),
            "endTimeUnixNano": str((EPOCH + end) * 10**9),
            "attributes": [{"key": f"gen_ai.usage.{name}", "value": {"intValue": str(n)}} for name, n in pairs],
        }

    return [{"resourceSpans": [{"scopeSpans": [{"spans": [one(*call)]}]}]} for call in CALLS]


def spoken(start, end, *texts, **more):
    roles = ("user", "assistant")
    messages = [{"role": roles[k % 2], "parts": [{"type": "text", "content": text}]} for k, text in enumerate(texts)]
    return span(start, end, {"gen_ai.input.messages": json.dumps(messages), "gen_ai.usage.output_tokens": 9}, **more)


def otel_with_text():
    return [spoken(0, 2, WORDS), spoken(1, 4, "aside"), spoken(5, 6, WORDS, "yes", WORDS)]


def dag():
    def turn(**more):
        return {"messages": [{"role": "user", "content": WORDS}], "max_tokens": 10} | more

    return [
        {"session_id": "root", "turns": [turn(spawns=["helper"]), turn(delay=500, forks=["fork"])]},
        {"session_id": "helper", "turns": [turn(delay=2000), turn(spawns=[{"children": ["deep"]}]), turn()]},
        {"session_id": "deep", "turns": [turn()]},
        {"session_id": "fork", "turns": [turn()]},
    ]


def gemini(calls=CALLS, session="s1", **heading):
    records = [{"sessionId": session, "projectHash": "0f", "summary": SECRET} | heading]
    for start, end, tokens, cached, output in calls:
        usage = {"input": tokens, "cached": cached, "output": output - 2, "thoughts": 2, "total": tokens + output}
        reply = {"id": f"g{start}", "timestamp": date(end), "type": "gemini", "content": SECRET}
        records += [{"id": f"u{start}", "timestamp": date(start), "type": "user", "content": [{"text": SECRET}]}]
        records += [reply, {"$set": {"lastUpdated": date(end)}}, reply | {"tokens": usage}]
    return records


def opencode(calls=CALLS, session="ses_1", **info):
    def ms(t):
        return (EPOCH + t) * 1000

    messages = []
    for start, end, tokens, cached, output in calls:
        cache = {"read": cached, "write": tokens - cached - 3}
        usage = {"tokens": {"input": 3, "output": output - 2, "reasoning": 2, "cache": cache}}
        ids = {"id": f"msg_{session}{start}", "sessionID": session}
        own = {"id": "prt", "messageID": ids["id"], "sessionID": session}
        tool = {"type": "tool", "state": {"output": SECRET, "time": {"start": ms(end), "end": ms(end + 2)}}}
        about = ids | {"role": "assistant", "time": {"created": ms(start), "completed": ms(end + 2)}} | usage
        messages.append({"info": about, "parts": [own | tool, own | {"type": "step-finish"} | usage]})
    about = {"id": session, "projectID": "p", "version": "1", "title": SECRET, "time": {"created": ms(0)}}
    return [{"info": about | info, "messages": messages}]


def openhands():
    events = [{"timestamp": date(0), "source": "user", "action": "message", "args": {"content": SECRET}}]
    for (_, end, tokens, cached, output), done in zip(CALLS, (5, 16, 20), strict=True):
        usage = {"prompt_tokens": tokens, "completion_tokens": output, "cache_read_input_tokens": cached}
        own = {"source": "agent", "tool_call_metadata": {"model_response": {"id": f"r{end}", "usage": usage}}}
        events += [own | {"timestamp": date(end), "action": "run", "args": {"command": SECRET}}] * 2
        events += [own | {"timestamp": date(done), "observation": "run", "content": SECRET}]
    return [{"id": n} | event for n, event in enumerate(events)]


def atif(calls=CALLS, session="s1", **more):
    steps = []
    for start, end, tokens, cached, output in calls:
        metrics = {"prompt_tokens": tokens, "cached_tokens": cached, "completion_tokens": output, "cost_usd": 0.1}
        steps += [{"source": "user", "timestamp": date(start), "message": SECRET}]
        steps += [{"source": "agent", "timestamp": date(end), "message": SECRET, "metrics": metrics}]
    return [{"schema_version": "ATIF-v1.7", "session_id": session, "agent": {"name": SECRET}, "steps": steps} | more]


def atif_lines():
    records = [{"type": "meta", "meta": {"schema_version": "ATIF-v2.0", "document_type": "trajectories"}}]
    for start, end, tokens, cached, output in CALLS:
        metrics = {"input_tokens": tokens, "cache_read_tokens": cached, "output_tokens": output}
        step = {"source": "agent", "start_time": date(start), "end_time": date(end + 2), "content": [{"text": SECRET}]}
        step["metrics"] = metrics | {"duration_ms": 1000 * (end - start)}
        records.append({"type": "step", "trajectory_id": "s1", "step": step})
    return records


def langfuse():
    observations = [
        {
            "id": f"o{start}",
            "traceId": "t1",
            "type": "GENERATION",
            "startTime": date(start),
            "endTime": date(end),
            "input": [{"role": "user", "content": SECRET}],
            "usageDetails": {
                "input": tokens - cached,
                "input_cache_read": cached,
                "output": out,
                "total": tokens + out,
            },
        }
        for start, end, tokens, cached, out in reversed(CALLS)
    ]
    return [{"trace": {"id": "t1", "sessionId": "private-user-7", "userId": SECRET}, "observations": observations}]


def litellm(calls=CALLS, session="private-user-7"):
    return [
        {
            "request_id": f"r{start}",
            "call_type": "acompletion",
            "api_key": "sk-private",
            "user": SECRET,
            "session_id": session or f"random{start}",
            "startTime": date(start).replace("T", " ").rstrip("Z"),
            "endTime": date(end).replace("T", " ").rstrip("Z"),
            "prompt_tokens": tokens,
            "completion_tokens": output,
            "messages": "{}",
            "metadata": json.dumps({"usage_object": {"prompt_tokens_details": {"cached_tokens": cached}}}),
        }
        for start, end, tokens, cached, output in calls
    ]


def jaeger():
    def one(start, end, *counts):
        names = ("prompt_tokens", "cache_read_input_tokens", "completion_tokens")
        tags = [{"key": f"gen_ai.usage.{name}", "value": n} for name, n in zip(names, counts, strict=True)]
        times = {"startTime": (EPOCH + start) * 10**6, "duration": (end - start) * 10**6}
        return {"traceID": "s1", "spanID": f"at{start}", "operationName": SECRET, "tags": tags} | times

    return [{"data": [{"traceID": "s1", "spans": [one(*call) for call in CALLS], "processes": {}}]}]


def openinference():
    return [
        {
            "context.trace_id": "s1",
            "context.span_id": f"at{start}",
            "span_kind": "LLM",
            "start_time": (EPOCH + start) * 1000,
            "end_time": (EPOCH + end) * 1000,
            "attributes.user.id": SECRET,
            "attributes.llm.token_count.prompt": float(tokens),
            "attributes.llm.token_count.prompt_details.cache_read": cached,
            "attributes.llm.token_count.completion": output,
        }
        for start, end, tokens, cached, output in CALLS
    ]


def mlperf():
    call = {"id": "c0", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
    tools = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
    rows = [
        {"role": "user", "content": WORDS, "system": WORDS, "tools": tools},
        {"role": "assistant", "reasoning_content": WORDS, "tool_calls": [call]},
        {"role": "tool", "tool_results": [{"tool_call_id": "c0", "content": WORDS}], "delay_seconds": 1.5},
        {"role": "assistant", "content": "All done"},
    ]
    return [{"conversation_id": "a", "turn": n} | row for n, row in enumerate(rows, 1)]


def sglang():
    turns = [{"messages": [{"role": "user", "content": WORDS}], "prompt_tokens": n} for n in (200, 620)]
    return [{"metadata": {}, "conversations": [turns]}]
