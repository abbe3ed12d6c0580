# shellcheck shell=bash disable=SC2154,SC2034
# gpu-check run: chooses the device, shares the time among the stages, and ends the report with a summary.

# What a visit must bring back, however short it turns out to be.
opening_stages=(probes checks untuned)
# The first three measure no time, and FlashInfer compiles meanwhile.
later_stages=(python families sanitizer tuning peers moe profile benchmarks engine serving ranks)
all_stages=("${opening_stages[@]}" "${later_stages[@]}")
declare -A time_share=([probes]=4 [checks]=4 [untuned]=5 [python]=3 [families]=4 [sanitizer]=3 [tuning]=10 [peers]=8
  [moe]=4 [profile]=3 [benchmarks]=1 [engine]=3 [serving]=2 [ranks]=3)
# Ten seconds short of 5, 9 and 27 minutes, which leaves time for the summary.
opening_seconds=290
max_seconds_of_a_stage=530
max_seconds=1610
describing_seconds=60

parse_run_arguments() {
  local named=" " name
  device='' out=gpu-check-results archive='' total_seconds=$max_seconds quick='' stages=()
  while (($#)); do
    case $1 in
      --device | --out | --archive | --seconds) [[ -n ${2:-} ]] || refuse_usage "$1 needs a value" ;;&
      --device) device=$2 && shift ;;
      --out) out=$2 && shift ;;
      --archive) archive=$2 && shift ;;
      --seconds) total_seconds=$2 && shift ;;
      --quick) quick=1 ;;
      -h | --help) show_help && exit ;;
      -*) refuse_usage "unknown argument '$1'" ;;
      *)
        [[ " ${all_stages[*]} " == *" $1 "* ]] || refuse_usage "unknown stage '$1'; the stages are ${all_stages[*]}"
        named+="$1 "
        ;;
    esac
    shift
  done
  if [[ ! $total_seconds =~ ^[1-9][0-9]{0,3}$ ]] || ((total_seconds > max_seconds)); then
    refuse_usage "--seconds is '$total_seconds'; expected a whole number from 1 to $max_seconds"
  fi
  for name in "${all_stages[@]}"; do
    if [[ $named == " " || $named == *" $name "* ]]; then stages+=("$name"); fi
  done
  if ((${#stages[@]} == 1 && total_seconds > max_seconds_of_a_stage)); then total_seconds=$max_seconds_of_a_stage; fi
}

# Those of `pack --target`, which would pass the folder's limit uncompressed.
unpack_kernels() {
  [[ -f $here/kernels.tar.gz ]] || return 0
  if ! mkdir -p "$TILEWRIGHT_CACHE_DIR" 2>/dev/null || [[ ! -w $TILEWRIGHT_CACHE_DIR ]]; then
    TILEWRIGHT_CACHE_DIR=$work/cache
    mkdir "$TILEWRIGHT_CACHE_DIR"
  fi
  tar -xzf "$here/kernels.tar.gz" --no-same-owner --no-overwrite-dir -C "$TILEWRIGHT_CACHE_DIR" ||
    die "could not unpack the kernels"
}

find_program() {
  if [[ -x $here/bin/tilewright ]]; then
    program_folder=$here/bin
    export TILEWRIGHT_CACHE_DIR=${TILEWRIGHT_CACHE_DIR:-$here/cache}
  else
    program_folder=$build/bin
    use_installed_tools
  fi
  program=$program_folder/tilewright
  [[ -x $program ]] || die "$program is not built; run tools/setup"
  # The machine's C++ runtime is preferred, since its ROCm may need a later one than the packed one.
  if [[ -d $here/lib/runtime ]] && ! "$program" --help &>/dev/null; then
    export LD_LIBRARY_PATH=$here/lib/runtime${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  fi
}

describe_machine() {
  local tool
  cat "$here/VERSION" 2>/dev/null
  uname -srm
  for tool in nvidia-smi rocm-smi; do
    if have "$tool"; then timeout 20 "$tool"; fi
  done
  timeout "$describing_seconds" "$program" devices
}

first_gpu() {
  local line name
  while read -r line; do
    name=$(json_field device "$line")
    if [[ $name =~ ^(cuda|hip):[0-9]+$ && $(json_field key "$line") != null ]]; then echo "$name" && return; fi
  done < <(timeout "$describing_seconds" "$program" devices --json 2>/dev/null)
}

choose_device() {
  device=${device:-$(first_gpu)}
  [[ -n $device ]] || die "there is no usable GPU; $report says why. For a dry run, add --device emu:sm_90a --quick"

  # The emulator gives no timings, and PyTorch has no tensors on it.
  timed_device=$device
  if [[ $device == emu:* ]]; then timed_device=cpu; fi
  # Last comes the tier that can hang, so that it takes no time from the others.
  tiers=(matrix portable hopper)
  if [[ $device == cpu ]]; then tiers=(simd); fi
}

renew_archive() {
  [[ -z $archive ]] || { tar -czf - -C "$out" . >"$work/archive" && mv -T -- "$work/archive" "$archive"; }
}

# share_time DEADLINE STAGE...
# A stage gets its share of the time that is left, so what one doesn't use goes to the later ones.
share_time() {
  local shares=0 seconds
  for stage in "${@:2}"; do shares=$((shares + ${time_share[$stage]})); done
  for stage in "${@:2}"; do
    seconds=$((($1 - SECONDS) * ${time_share[$stage]} / shares))
    stage_deadline=$((SECONDS + (seconds < max_seconds_of_a_stage ? seconds : max_seconds_of_a_stage)))
    shares=$((shares - ${time_share[$stage]}))
    if [[ " ${*:2} " == *" peers "* ]]; then start_flashinfer_builds; fi
    "stage_$stage"
    renew_archive
  done
}

run_stages() {
  local opening=() later=() deadline=$total_seconds
  for stage in "${stages[@]}"; do
    : >"$work/$stage.outcomes"
    if [[ " ${opening_stages[*]} " == *" $stage "* ]]; then opening+=("$stage"); else later+=("$stage"); fi
  done
  if ((${#later[@]})); then
    deadline=$((total_seconds / 2))
    # The emulator is slower than a card, and nobody has borrowed it.
    if [[ $device != emu:* ]] && ((deadline > opening_seconds)); then deadline=$opening_seconds; fi
  fi
  share_time "$deadline" "${opening[@]}"
  share_time "$total_seconds" "${later[@]}"
}

finish_report() {
  local status
  {
    echo "== Summary for $device, after $SECONDS s$1"
    if [[ -f $work/figures ]]; then echo "Times on $timed_device:" && cat "$work/figures" && echo; fi
    summarise "${stages[@]}"
  } | tee -a "$report"
  status=$?
  renew_archive && return "$status"
}

run_command() {
  parse_run_arguments "$@"
  find_program
  report=$out/report.txt
  { mkdir -p "$out" && touch "$report"; } || die "cannot write $report"
  work=$(mktemp -d) || exit
  trap 'stop_flashinfer_builds; rm -rf "$work"' EXIT
  unpack_kernels
  renew_archive || die "cannot write $archive"
  export TILEWRIGHT_CONFIG_DIR=$out/tuned_configs
  # The figures are parsed and printed with a decimal point.
  export LC_ALL=C

  echo "== gpu-check of $(date -u '+%F %T') UTC: ${stages[*]}" >>"$report"
  describe_machine 2>&1 | tee -a "$report"
  choose_device
  trap 'stop_running_steps; finish_report ", when it was interrupted"; exit 1' INT TERM
  run_stages
  finish_report ""
}
