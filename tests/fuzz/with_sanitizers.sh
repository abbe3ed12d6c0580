#!/usr/bin/env bash
# Takes a command for the build's compiler, and runs it with clang, libFuzzer and the sanitizers instead.
shift
exec clang++-19 "$@" -O1 -gline-tables-only -fsanitize=fuzzer,address,undefined,float-cast-overflow \
  -w -fno-sanitize=vptr -fno-sanitize-recover=all
