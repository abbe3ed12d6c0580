# shellcheck shell=bash disable=SC2154
# The stages of gpu-check that need the machine's Python: the package, the families, and a served load.

python=${TILEWRIGHT_PYTHON:-python3}
python_seconds=150
package_checks=(streams graphs torch.compile transformers)
cannot_run='^cannot run here: '
served_clients=(1 64)
served_prompt_tokens=128
served_output_tokens=128

# Sets `sources`, the folder that holds tests/ and bench/, and `checker`. Returns 1 if the stage must be skipped.
find_python() {
  local path
  if ! have "$python"; then
    record skipped 0 "$python was not found; set TILEWRIGHT_PYTHON"
    return 1
  fi
  if [[ -d $here/bin ]]; then sources=$here/python path=$sources; else sources=$root path=$root:$build/python; fi
  # Several run side by side, and their references on the host are small.
  checker=(env "PYTHONPATH=$path${PYTHONPATH:+:$PYTHONPATH}" PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
    TQDM_DISABLE=1 OMP_NUM_THREADS=2 "$python" -m tests.gpu.main)
}

stage_python() {
  local sources checker check
  find_python || return
  for check in "${package_checks[@]}"; do
    step_skip=$cannot_run step_proof='^passed on ' step_in_parallel "$check" "$python_seconds" \
      "${checker[@]}" package "$timed_device" "$check"
  done
  wait
}

stage_families() {
  local sources checker names name
  find_python || return
  step_skip=$cannot_run step_proof='^family: ' step "their list" "$python_seconds" "${checker[@]}" families
  mapfile -t names < <(grep ${quick:+"--max-count=1"} '^family: ' "$step_log")
  for name in "${names[@]#family: }"; do
    step_proof='^passed on ' step_in_parallel "$name" "$python_seconds" \
      "${checker[@]}" family "$timed_device" "$name" "$program"
  done
  wait
}

stage_serving() {
  local sources checker name=qwen3-0.6b counts=("${served_clients[@]}") clients model
  local prompt=$served_prompt_tokens output=$served_output_tokens
  find_python || return
  if [[ -n $quick ]]; then name=small counts=(2) prompt=8 output=8; fi
  model=(--model "$here/scripts/gpu_check/models/$name" --step-tokens $((4 * prompt)))
  for clients in "${counts[@]}"; do
    compile_ahead "${model[@]}" --sequences "$clients" --context $((prompt + output))
    step_proof='"served_tokens_per_s"' step "$name, $clients at once" "$python_seconds" \
      "$python" "$sources/bench/serving.py" --program "$program" "${model[@]}" --load-format dummy \
      --device "$timed_device" --clients "$clients" --prompt-tokens "$prompt" --output-tokens "$output" --rounds 1
    if grep -q '"served_tokens_per_s"' "$step_log"; then
      { echo && echo "$name, served with random weights:" && grep '^{' "$step_log"; } >>"$work/figures"
    fi
  done
}
