"""Runs the OpenHands SDK's default agent on the task. The SDK is a library, with no command of its own."""

import sys
from os import environ
from pathlib import Path

from openhands.sdk import LLM, Conversation
from openhands.tools.preset.default import get_default_agent, get_default_tools, register_builtins_agents

provider = environ["MODEL_PROVIDER"]
llm = LLM(
    model=f"{provider}/{environ['MODEL']}",
    base_url=environ[f"{provider.upper()}_BASE_URL"],
    api_key=environ[f"{provider.upper()}_API_KEY"],
    max_input_tokens=int(environ["MODEL_WINDOW"] or 0) or None,
    timeout=86400,  # the gateway waits out rate limits
)
agent = get_default_agent(llm, cli_mode=True)
if threshold := int(environ["AGENT_COMPACT_AT"]):
    condenser = agent.condenser.model_copy(update={"max_tokens": threshold})
    agent = agent.model_copy(update={"condenser": condenser})
if environ["AGENT_SUBAGENTS"] == "true":
    register_builtins_agents(enable_browser=False)
    tools = get_default_tools(enable_browser=False, enable_sub_agents=True)
    agent = agent.model_copy(update={"tools": tools})

# The harness limits the steps, as it does for every arm.
conversation = Conversation(agent, workspace=Path.cwd(), max_iteration_per_run=sys.maxsize)
conversation.send_message(Path(environ["TASK_FILE"]).read_text(encoding="utf-8"))
conversation.run()
status = conversation.state.execution_status.value
conversation.close()
sys.exit(0 if status == "finished" else f"OpenHands stopped as {status}.")
