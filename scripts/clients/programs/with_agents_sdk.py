"""An agent of the OpenAI Agents SDK, whose session is trimmed before the last question."""

import agents

from scripts.clients.programs.common import INSTRUCTIONS, QUESTIONS, read

if __name__ == "__main__":
    agents.set_tracing_disabled(disabled=True)
    agents.set_default_openai_api("chat_completions")
    tools = [agents.function_tool(read)]
    agent = agents.Agent(name="reader", model="local", instructions=INSTRUCTIONS, tools=tools)
    session = agents.SQLiteSession("only")
    for question in QUESTIONS[:2]:
        agents.Runner.run_sync(agent, question, session=session)
    # Reasoning is an item of its own. This cut parts no call from its result.
    trimming = agents.RunConfig(session_settings=agents.SessionSettings(limit=5))
    agents.Runner.run_sync(agent, QUESTIONS[2], session=session, run_config=trimming)
