# shellcheck shell=bash disable=SC2154
# The profile stage of gpu-check: Nsight Compute's summary of each headline kernel.

profile_seconds=60
profile_sections=(SpeedOfLight LaunchStats Occupancy ComputeWorkloadAnalysis MemoryWorkloadAnalysis WarpStateStats)
no_counters='ERR_NVGPUCTRPERM|Failed to initialize the profiler'
profiled='^ +Duration '
# The columns of the summary, each a unit and a value.
summarised_metrics=(Duration "DRAM Throughput" "Compute (SM) Throughput" "Achieved Occupancy" "Registers Per Thread")

# Enough for each kernel of one call.
launches_to_profile() {
  case $1 in
    moe:*) echo 10 ;;
    gemm:*) echo 2 ;;
    *) echo 3 ;;
  esac
}

# A row for each launch of the last step, in order.
summarise_profile() {
  local line name fields kernel='' columns='  %-28s %12s %8s %8s %10s %10s\n'
  local -A values
  printf '\n%s\n' "$1"
  # shellcheck disable=SC2059
  printf "$columns" kernel duration DRAM SM occupancy registers
  # The last line ends the last launch.
  while IFS= read -r line; do
    if [[ $line =~ ^\ \ ([^\ \(]+).*,\ Context\  ]]; then
      fields=()
      for name in "${summarised_metrics[@]}"; do fields+=("${values[$name]:--}"); done
      # shellcheck disable=SC2059
      if [[ -n $kernel ]]; then printf "$columns" "$kernel" "${fields[@]}"; fi
      kernel=${BASH_REMATCH[1]} values=()
    elif [[ $line =~ ^\ +([A-Z].*[^\ ])\ +([^\ ]+)\ +([0-9.,]+)$ ]]; then
      values[${BASH_REMATCH[1]}]="${BASH_REMATCH[3]} ${BASH_REMATCH[2]#register/thread}"
    fi
  done < <(cat "$step_log" && echo "  end, Context ")
}

stage_profile() {
  local profiler problem command
  if [[ $device != cuda* && -z ${TILEWRIGHT_NCU:-} ]]; then
    record skipped 0 "Nsight Compute serves only NVIDIA's devices"
    return
  elif ! profiler=$(find_cuda_tool "${TILEWRIGHT_NCU:-ncu}"); then
    record skipped 0 "${TILEWRIGHT_NCU:-ncu} is not installed"
    return
  fi
  # By default it would lock the card's clocks, and follow a kernel's trial into its process.
  command=("$profiler" --clock-control none --target-processes application-only --page details
    "${profile_sections[@]/#/--section=}")
  # With the verdicts cached, the first launches are the problem's own and no self-check's.
  prepare_ahead headline
  while read -r problem; do
    step_skip=$no_counters step_proof=$profiled step "$problem" "$profile_seconds" "${command[@]}" \
      --launch-count "$(launches_to_profile "$problem")" "$program" bench "$problem" --device "$timed_device"
    if grep -qE "$no_counters" "$step_log"; then return; fi
    if grep -qE "$profiled" "$step_log"; then summarise_profile "$problem" >>"$work/figures"; fi
  done < <(problems_of headline)
}
