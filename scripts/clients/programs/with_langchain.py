"""An agent of LangChain, whose chat is summarized before the last question."""

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain.tools import tool
from langchain_openai import ChatOpenAI

from scripts.clients.programs.common import INSTRUCTIONS, QUESTIONS, read

if __name__ == "__main__":
    model = ChatOpenAI(model="local")
    summaries = SummarizationMiddleware(model, trigger=("messages", 10), keep=("messages", 3))
    tools = [tool(read, parse_docstring=True)]
    agent = create_agent(model, tools, system_prompt=INSTRUCTIONS, middleware=[summaries])
    messages = []
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        messages = agent.invoke({"messages": messages})["messages"]
