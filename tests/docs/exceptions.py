"""How the examples differ when a test runs them. Whatever isn't named here runs as it stands."""

# Each pattern is searched for in a shell command, or in the whole of any other block. A reason that names a test means
# that the test runs the same thing, with the set-up that it needs.
NOT_RUN = {
    r"^tools/quickstart": "tests/tools/quickstart_test.py",
    r"^tools/setup( --dev)?$": "tests/tools/setup_test.py; and tools/test begins with it",
    r"^(tools/test|bash \.ci/run)|/pytest ": "it would run this test again; tests/tools/runner_test.py",
    r"^tools/lint": "tests/tools/lint_test.py",
    r"^tools/fuzz": "tests/fuzz/fuzz_test.py",
    r"gpu-check|^\$run ": "tests/tools/gpu_check_test.py, on the emulator",
    r"results/(probes\.json|tuned_configs)": "it needs the results of a GPU",
    r"^cmake --preset default": "it would rebuild the programs under test; tools/setup does the same",
    r"^cmake --preset library": "tests/tools/builds_test.py and tests/package/outside_test.py",
    r"^cmake -S examples": "tests/capi/install_test.py",
    r"^sudo apt-get ": "it would change the machine; tests/package/metadata_test.py checks its list",
    r"^pip (install|wheel) ": "tests/package/outside_test.py and tests/package/wheel_test.py",
    r"^tools/wheel": "tests/package/wheel_test.py",
    r"tilewright_peers": "tests/bench/peers_test.py",
    r"^bench/serving\.py": "tests/bench/serving_test.py",
    r"bench\.structured_output": "tests/bench/structured_output_test.py",
    r"bench/python_overhead\.py": "tests/bench/python_overhead_test.py",
    r"^bench/llama_cpp/run": "it downloads and builds llama.cpp",
    r"^lm_eval ": "tests/server/api/clients_test.py",
    r"(vllm|sglang) serve |^mpirun --host |^srun ": "it needs GPUs, or several machines",
    r"^tilewright collectives": "it needs a GPU; tests/cli/collectives_test.py, on mocks",
    r"your-engine": "the engine is the reader's",
}

# Replacements in shell commands: for the GPU that isn't here, for a blank that the reader fills, and for time.
REPLACED = [
    (r"(probe --device) cuda:0", r"\1 emu:sm_80"),
    (r"--device cuda:\S+", "--device cpu"),
    (r"(TILEWRIGHT_CACHE_DIR=kernels tilewright generate .*) \.\.\.$", r"\1 --load-format dummy --prompt-ids 1"),
    (r"^llvm-objdump ", "llvm-objdump-22 "),
    (r"((compile|check) --model MODEL)", r"\1 --step-tokens 2 --sequences 1 --context 64"),
    (r"(serve --model deepseek-ai/\S+)", r"\1 --load-format dummy --context 64"),
    (r" --budget \d+", ""),
    (r"(tilewright tune (?!.*--list).*)", r"\1 --budget 0.5"),
    (r"(tilewright generate (?!.*--max-tokens).*)", r"\1 --max-tokens 4"),
    (r"(tilewright_benchmarks .*)", r"\1 --benchmark_list_tests | grep ."),
]

# Models that are too large, and what takes their place. Folders of these names are made where the commands run.
DENSE = {
    "model_type": "llama",
    "vocab_size": 512,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 16,
    "max_position_embeddings": 8192,
}
WITH_EXPERTS = DENSE | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
AS_CONFIG = {
    "deepseek-ai/DeepSeek-R1": WITH_EXPERTS,
    **dict.fromkeys(["meta-llama/Llama-3.1-8B", "Qwen/Qwen3-8B", "small-model", "MODEL"], DENSE),
}
AS_REAL_MODEL = ["HuggingFaceTB/SmolLM2-135M-Instruct", "my-model"]
