"""Opt-in plug-ins that route vLLM's and SGLang's kernel calls to `tilewright.compat`. See docs/guide/vllm-sglang.md.

The engines call these entry points in every process, whether or not the user wants them. Until the user opts in, they
import nothing and change nothing.
"""

import logging
import os

KINDS = ("attention", "moe", "gemm", "quantize")
# Not part of `all`, since it keeps a second copy of the experts' weights.
FOUR_BIT_EXPERTS = "moe_4bit"
VARIABLE = "TILEWRIGHT_ROUTE"


def register_vllm() -> None:
    """The entry point in `vllm.general_plugins`."""
    if kinds := _chosen_kinds("VLLM_PLUGINS"):
        from tilewright.plugins._vllm import ENGINE

        ENGINE.route(kinds)


def register_sglang() -> None:
    """The entry point in `sglang.srt.plugins`."""
    if kinds := _chosen_kinds("SGLANG_PLUGINS"):
        from tilewright.plugins._sglang import ENGINE

        ENGINE.route(kinds)


def _words(variable: str) -> set[str]:
    return {word.strip() for word in os.environ.get(variable, "").split(",")} - {""}


def _chosen_kinds(engine_list: str) -> set[str]:
    """`engine_list` is the variable in which the engine's user may name the plug-ins to load."""
    words = _words(VARIABLE)
    if "all" in words or (not words and "tilewright" in _words(engine_list)):
        words = (words - {"all"}) | set(KINDS)
    if FOUR_BIT_EXPERTS in words:
        words.add("moe")
    known = (*KINDS, FOUR_BIT_EXPERTS)
    for word in sorted(words - {*known, "none"}):
        logging.getLogger(__name__).warning("%s has %r; expected all, none, or some of %s", VARIABLE, word, known)
    return words & set(known)
