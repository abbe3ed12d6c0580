# shellcheck shell=bash disable=SC2154
# Runs steps under time limits, and writes the report as they end, so that it is of use even if the run is killed.
# A step's outcome is ok, skipped, FAILED, TIMED OUT, or NOT RUN when its stage had no time left for it.

grace_seconds=3
# A sanitizer can print millions of lines for one fault.
max_bytes_of_a_step=30000
max_jobs=8
max_listed_in_summary=40

seconds_left() { echo $((stage_deadline - SECONDS - grace_seconds)); }

# record OUTCOME SECONDS LABEL [FILE_OF_DETAILS]
record() {
  local line details=
  printf -v line '%-9s %4s s  %s: %s' "$1" "$2" "$stage" "$3"
  if [[ -n ${4:-} ]]; then details=$(excerpt "$4" | sed 's/^/    /')$'\n'; fi
  # Steps end side by side; cat appends each one's text in a single write.
  cat <<<"$line"$'\n'"$details" >>"$report"
  echo "$line" | tee -a "$work/$stage.outcomes"
}

excerpt() {
  if (($(wc -c <"$1") <= max_bytes_of_a_step)); then
    cat "$1"
  else
    head -c $((max_bytes_of_a_step / 2)) "$1"
    printf '\n[...]\n'
    tail -c $((max_bytes_of_a_step / 2)) "$1"
  fi
}

# step LABEL LIMIT COMMAND...
# It leaves the command's output in $step_log. To be ok, the command exits with 0 and prints a match of $step_proof, if
# that is set. A failure whose output matches $step_excuse is not recorded: the function returns 1 instead. One
# that matches $step_skip is recorded as skipped.
step() {
  local label=$1 limit=$2 started=$SECONDS left outcome status
  shift 2
  step_log=$work/$BASHPID.log
  left=$(seconds_left)
  limit=$((limit < left ? limit : left))
  if ((limit < 1)); then
    : >"$step_log"
    record "NOT RUN" 0 "$label"
    return 0
  fi

  echo "\$ ${*#"$program_folder/"}" >"$step_log"
  timeout --kill-after="$grace_seconds" "$limit" "$@" </dev/null >>"$step_log" 2>&1 &
  echo $! >"$work/$BASHPID.running"
  wait $! 2>/dev/null
  status=$?
  rm "$work/$BASHPID.running"

  if ((status == 0)) && grep -qE "${step_proof:-}" "$step_log"; then
    outcome=ok
  elif [[ -n ${step_excuse:-} ]] && grep -qE "$step_excuse" "$step_log"; then
    return 1
  elif [[ -n ${step_skip:-} ]] && grep -qE "$step_skip" "$step_log"; then
    outcome=skipped
  elif ((status == 124 || (status == 137 && SECONDS - started >= limit))); then
    outcome="TIMED OUT"
  else
    outcome=FAILED
    echo "exit status $status" >>"$step_log"
  fi
  record "$outcome" $((SECONDS - started)) "$label" "$step_log"
}

# within_stage LIMIT COMMAND...; for work that only prepares a step, and so has no outcome of its own.
within_stage() {
  local left
  left=$(seconds_left)
  if ((left > 0)); then timeout --kill-after="$grace_seconds" $(($1 < left ? $1 : left)) "${@:2}" </dev/null &>/dev/null; fi
}

wait_for_a_core() { while (($(jobs -pr | wc -l) >= (jobs < max_jobs ? jobs : max_jobs))); do wait -n; done; }

# For steps that measure no time: they are mostly compiling, which spreads over the cores.
step_in_parallel() {
  wait_for_a_core
  step "$@" &
}

stop_running_steps() {
  local file
  for file in "$work"/*.running; do
    if [[ -f $file ]]; then kill "$(<"$file")" 2>/dev/null; fi
  done
  wait
}

count_outcomes() { grep -cE "^($2) " "$work/$1.outcomes"; }

# summarise STAGE...; fails unless every step was ok or skipped.
summarise() {
  local name columns='%-11s %5s %7s %10s %8s %8s\n'
  for name in FAILED "TIMED OUT" "NOT RUN" skipped; do grep -h "^$name " "$work"/*.outcomes; done |
    head -n "$max_listed_in_summary"
  echo
  # shellcheck disable=SC2059
  printf "$columns" stage ok failed "timed out" "not run" skipped
  for name; do
    # shellcheck disable=SC2059
    printf "$columns" "$name" "$(count_outcomes "$name" ok)" "$(count_outcomes "$name" FAILED)" \
      "$(count_outcomes "$name" "TIMED OUT")" "$(count_outcomes "$name" "NOT RUN")" "$(count_outcomes "$name" skipped)"
  done
  ! grep -qvE '^(ok|skipped) ' "$work"/*.outcomes
}
