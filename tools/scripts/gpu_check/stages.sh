# shellcheck shell=bash disable=SC2154
# The stages of gpu-check. Each problem has a process of its own, since no process survives a device fault or a hang.

check_seconds=90
sanitizer_seconds=120
sanitizer_tools=(memcheck racecheck synccheck)
benchmark_seconds=60
# What tuning a problem takes beyond its budget: opening the device, the reference, the candidate under way.
tuning_overhead_seconds=5
least_budget=5
# Not every op has a kernel on every tier.
no_such_kernel='has no [a-z]+-tier kernel'
# compute-sanitizer can exit with 0 when the program under it never ran.
check_passed='"ok": ?true'
was_timed='"time_us": ?[0-9]'

# The number or plain name in the field $1 of the JSON line $2.
json_field() { [[ $2 =~ \"$1\":\ ?\"?([^\",}]*) ]] && echo "${BASH_REMATCH[1]}"; }

problems_of() {
  local list
  for list; do grep ${quick:+"--max-count=1"} '^[a-z]' "$here/scripts/gpu_check/problems/$list.txt"; done
}

stage_probes() {
  step "every primitive" "$(seconds_left)" "$program" probe --device "$device" --record "$out/probes.json"
}

# check_on_every_tier LABEL_PREFIX LIMIT PROBLEM [WRAPPING_COMMAND...]
check_on_every_tier() {
  local tier
  for tier in "${tiers[@]}"; do
    step_excuse=$no_such_kernel step_proof=$check_passed step_in_parallel "$1$tier $3" "$2" \
      "${@:4}" "$program" check "$3" --device "$device" --tier "$tier" --json
  done
}

stage_checks() {
  local problem
  while read -r problem; do check_on_every_tier "" "$check_seconds" "$problem"; done < <(problems_of small edges large)
  wait
}

find_sanitizer() { PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v "${TILEWRIGHT_SANITIZER:-compute-sanitizer}"; }

stage_sanitizer() {
  local sanitizer tool problem command problems
  if [[ $device != cuda* && -z ${TILEWRIGHT_SANITIZER:-} ]]; then
    record skipped 0 "compute-sanitizer serves only NVIDIA's devices"
    return
  elif ! sanitizer=$(find_sanitizer); then
    record skipped 0 "${TILEWRIGHT_SANITIZER:-compute-sanitizer} is not installed"
    return
  fi
  command=("$sanitizer" --error-exitcode 1 --print-limit 20)
  mapfile -t problems < <(problems_of small)

  if ! step_excuse='Device not supported' step_proof=$check_passed step "does it start" "$sanitizer_seconds" \
    "${command[@]}" "$program" check "${problems[0]}" --device "$device" --json; then
    record skipped 0 "compute-sanitizer does not support this machine" "$step_log"
    return
  fi
  for tool in "${sanitizer_tools[@]}"; do
    for problem in "${problems[@]}"; do
      check_on_every_tier "$tool " "$sanitizer_seconds" "$problem" "${command[@]}" --tool "$tool"
    done
  done
  wait
}

# note_figures PROBLEM FORMAT FIELD...; puts fields of the last step's result into the summary.
note_figures() {
  local result field values=()
  result=$(grep -m 1 -E "$was_timed" "$step_log") || return 0
  for field in "${@:3}"; do values+=("$(json_field "$field" "$result")"); done
  # shellcheck disable=SC2059
  printf "$2  %s\n" "${values[@]}" "$1" >>"$work/figures"
}

stage_tuning() {
  local problems index budget
  mapfile -t problems < <(problems_of tuning)
  for index in "${!problems[@]}"; do
    budget=$(($(seconds_left) / (${#problems[@]} - index) - tuning_overhead_seconds))
    if [[ -n $quick ]] || ((budget < least_budget)); then budget=$least_budget; fi
    step_proof=$was_timed step "${problems[index]}" $((2 * budget + 30)) \
      "$program" tune "${problems[index]}" --device "$timed_device" --budget "$budget" --json
    note_figures "${problems[index]}" "tuned %10.1f us, from %10.1f; %d rejected" time_us default_us rejected
  done
}

stage_benchmarks() {
  local problem
  while read -r problem; do
    step_proof=$was_timed step "$problem" "$benchmark_seconds" \
      "$program" bench "$problem" --device "$timed_device" --json
    note_figures "$problem" "timed %10.1f us, %4.2f of the roofline" time_us roofline_fraction
  done < <(problems_of tuning benchmarks)
}
