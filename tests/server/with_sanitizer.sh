#!/usr/bin/env bash
# Takes a sanitizer's name and a command for the build's compiler, and runs that with clang and the sanitizer instead.
sanitizer=$1
shift 2
exec clang++-19 "$@" -O0 -gline-tables-only -fsanitize="$sanitizer" -w
