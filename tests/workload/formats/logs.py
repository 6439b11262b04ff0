"""Small logs in the shapes of Claude Code, Codex, TraceLab, OpenTelemetry and AIPerf."""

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
