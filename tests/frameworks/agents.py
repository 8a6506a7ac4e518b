"""Agents that send a progress notice, and then a reply in chunks that are too slow to be coalesced."""

import asyncio

from openclaw_a2a.agents import Progress, ReplaceText


def _build_slow_agent(*chunks):
    async def stream_reply(turn):
        yield Progress("Looking")
        for chunk in chunks:
            await asyncio.sleep(0.3)
            yield chunk

    return stream_reply


greet_morning = _build_slow_agent("Good ", "morn", "ing")
greet_evening = _build_slow_agent("Good ", "even", "ing")
greet_after_preamble = _build_slow_agent("Let me check.", ReplaceText(""), "Good ", "night")
