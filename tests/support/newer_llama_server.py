"""llama.cpp's build 11549 behind `llama-server`'s flags. It runs in a Python with `xllamacpp`."""

import argparse
import os
import signal
from pathlib import Path

import xllamacpp

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("-m", required=True)
parser.add_argument("--host", default="127.0.0.1")
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--chat-template-file", type=Path)
parser.add_argument("--no-prefill-assistant", action="store_true")
parser.add_argument("--api-key", default=os.environ.get("LLAMA_API_KEY"))
parser.add_argument("-c", type=int, default=0)
parser.add_argument("-n", type=int, default=-1)
parser.add_argument("--temp", type=float, default=0.8)
parser.add_argument("-np")
parser.add_argument("-ngl")
parser.add_argument("-v", action="store_true")
parser.add_argument("-lv", type=int)
flags, _ = parser.parse_known_args()

params = xllamacpp.CommonParams()
params.model.path, params.hostnames, params.port = flags.m, [flags.host], flags.port
params.use_jinja, params.warmup, params.n_parallel = True, False, 1
params.prefill_assistant = not flags.no_prefill_assistant
params.default_template_kwargs = {"preserve_reasoning": "true"}  # as its flags' parser has it
params.n_ctx, params.n_predict = flags.c, flags.n
params.sampling.temp = flags.temp
params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
params.api_keys = [flags.api_key] if flags.api_key else []
if flags.chat_template_file:
    params.chat_template = flags.chat_template_file.read_text("utf-8")
if flags.v:
    params.verbosity = flags.lv or 9
server = xllamacpp.Server(params)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
signal.pause()
