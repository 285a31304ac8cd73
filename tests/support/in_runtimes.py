"""The request code of transformers, mlx-lm and vLLM. It runs in their Python, a line at a time."""

import copy
import json
import os
import sys
import tempfile
from functools import cache
from types import SimpleNamespace

ANSWERS, sys.stdout = os.fdopen(os.dup(1), "w"), sys.stderr
os.dup2(2, 1)


@cache
def tokenizer_for(text):
    """Each byte is a token, and so are the tags by which mlx-lm knows a model that thinks."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    inner.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<bos>", eos_token="</s>")
    for pair in (("<think>", "</think>"), ("<|channel>", "<channel|>")):
        tokenizer.add_tokens(list(pair) if all(tag in text for tag in pair) else [])
    tokenizer.chat_template, tokenizer.name_or_path = text, tempfile.gettempdir()
    return tokenizer


def in_transformers(text, request):
    return tokenizer_for(text).apply_chat_template(
        request["messages"],
        request.get("tools"),
        tokenize=False,
        add_generation_prompt=True,
        **request.get("chat_template_kwargs", {}),
    )


def in_mlx_lm(text, request):
    from mlx_lm.server import ResponseGenerator
    from mlx_lm.tokenizer_utils import TokenizerWrapper

    provider = SimpleNamespace(processor=None, cli_args=SimpleNamespace(chat_template_args={}))
    asked = SimpleNamespace(
        request_type="chat",
        messages=request["messages"],
        tools=request.get("tools") or None,
        role_mapping=None,
    )
    tokens, *_ = ResponseGenerator._tokenize(
        SimpleNamespace(model_provider=provider),
        TokenizerWrapper(tokenizer_for(text)),
        asked,
        SimpleNamespace(chat_template_kwargs=request.get("chat_template_kwargs")),
    )
    return tokenizer_for(text).decode(tokens)


def in_vllm(text, request):
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.renderers import base, hf

    model = SimpleNamespace(
        multimodal_config=None,
        enable_prompt_embeds=False,
        trust_remote_code=False,
        is_multimodal_model=False,
        allowed_local_media_path="",
        allowed_media_domains=None,
    )
    read = ChatCompletionRequest(model="m", **request)
    renderer = SimpleNamespace(chat_template_config=None)
    params = base.BaseRenderer.resolve_chat_params(renderer, read.build_chat_params())
    content_format = hf._detect_content_format(text, default="string")
    conversation, *_ = hf.parse_chat_messages(read.messages, model, content_format)
    return hf.safe_apply_chat_template(
        model,
        tokenizer_for(text),
        conversation,
        tools=read.tools and [tool.model_dump() for tool in read.tools],
        tokenize=False,
        **params.get_apply_chat_template_kwargs() | {"chat_template": text},
    )


def choices(text, _):
    """What their own detectors make of a template's source."""
    from mlx_lm.tokenizer_utils import _infer_tool_parser
    from vllm.renderers import hf

    return {
        "role": hf._detect_developer_role_support(text),
        "content": hf._detect_content_format(text, default="string"),
        "kwargs": sorted(hf._resolve_chat_template_kwargs(text)),
        "parser": _infer_tool_parser(SimpleNamespace(chat_template=text, get_vocab=dict)),
    }


def parsed_by_vllm(text, scene):
    """A scripted model goes on from the prompt, and vLLM's reasoning parser reads its reply."""
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.reasoning import ReasoningParserManager
    from vllm.renderers.base import BaseRenderer

    read = ChatCompletionRequest(model="m", **scene["request"])
    renderer = SimpleNamespace(chat_template_config=None)
    kwargs = BaseRenderer.resolve_chat_params(
        renderer, read.build_chat_params()
    ).chat_template_kwargs
    prompt = in_vllm(text, scene["request"] | {"chat_template_kwargs": kwargs})
    opening, closing = scene["tags"]
    reply = "Answer."
    if prompt.rstrip().endswith(opening.rstrip()):
        reply = f"Pondering.{closing}Answer."
    elif not prompt.rstrip().endswith(closing):
        reply = f"{opening}Pondering.{closing}Answer."
    kind = ReasoningParserManager.get_reasoning_parser(scene["parser"])
    parser = kind(tokenizer_for(text), chat_template_kwargs=kwargs)
    reasoning, answer = parser.extract_reasoning(reply, read)
    return {"thinks": "Pondering" in reply, "reasoning": reasoning, "answer": answer}


WAYS = {"transformers": in_transformers, "mlx-lm": in_mlx_lm, "vllm": in_vllm, "choices": choices}
WAYS["vllm's parser"] = parsed_by_vllm

for line in sys.stdin:
    way, template, body = json.loads(line)
    try:
        answer = {"value": WAYS[way](template, copy.deepcopy(body))}
    except (ImportError, NameError):
        raise
    except Exception as error:  # the request is refused, or the template raises
        answer = {"value": None, "error": f"{type(error).__name__}: {error}"}
    print(json.dumps(answer), file=ANSWERS, flush=True)
