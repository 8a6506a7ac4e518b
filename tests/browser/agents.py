"""An agent for the outputs that the scripted agent does not produce."""

from openclaw_a2a.agents import Artifact, Ask, Part, ReplaceText

FILENAME = "हिंदी रिपोर्ट.txt"


async def ask_question(turn):
    if turn.text == "Start":
        yield "A draft"
        yield ReplaceText("Before the question.")
        yield Ask("Which color?")
        return
    yield "After the answer."
    for index, piece in enumerate((b"one, ", b"two")):
        yield Artifact([Part(raw=piece, filename=FILENAME)], artifact_id="report", append=index > 0)
