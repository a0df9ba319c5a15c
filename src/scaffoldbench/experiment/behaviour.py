"""The version of each part of the engine that decides what a model is sent or how the loop acts.

Raise a part's number when you change that, a default included, and then run `make pin`. Every arm that uses
the part gets a new id. The tests in tests/release fail until you do.
"""

VERSIONS: dict[str, int] = {
    "loop": 1,
    "loop.tools": 3,
    "tools.bash": 2,
    "tools.read_symbol": 2,
    "features.repomap": 2,
    "compaction.summary": 2,
    "compaction.hybrid": 2,
    "compaction.state": 2,
    "model.responses": 2,
    "model.usable_input": 2,
    "model.chat_reasoning": 2,
}
"""A part that is not listed is at version 1. The parts are:

- `loop`: the loop, the output filter, the limits, and what all compaction strategies share;
- `loop.tools`: how our loop describes tools, and cuts and orders their results. No outside agent has it;
- `tools.NAME`, for each built-in tool, such as `tools.grep`;
- `features.KEY`, for each key of a scaffold that turns a feature on, such as `features.repomap`, and
  `features.plant_instruction`. `features.agent` is the gateway, and all else that outside agents get;
- `compaction.NAME`, for each built-in strategy, such as `compaction.mask`;
- `model.PROVIDER`, such as `model.anthropic` or `model.reference`;
- for the models behind OpenAI's APIs: `model.responses`, where our loop uses that API; `model.usable_input`,
  where compaction acts against less than the window; and `model.chat_reasoning`, what becomes of a chat
  server's reasoning when the history is edited.
"""
