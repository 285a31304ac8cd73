"""An agent of pydantic-ai, whose history is trimmed before the last question."""

from pydantic_ai import Agent

from scripts.clients.programs.common import INSTRUCTIONS, QUESTIONS, read

if __name__ == "__main__":
    agent = Agent("openai-chat:local", instructions=INSTRUCTIONS, tools=[read])
    first = agent.run_sync(QUESTIONS[0])
    second = agent.run_sync(QUESTIONS[1], message_history=first.all_messages())
    # The library leaves trimming to its user. This cut parts no call from its result.
    agent.run_sync(QUESTIONS[2], message_history=second.all_messages()[-3:])
