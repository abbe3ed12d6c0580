# shellcheck shell=bash disable=SC2154
# gpu-check pack: makes the folder that travels.

max_packed_megabytes=60
packed_programs=(tilewright tilewright_peers)
# The GPU's driver works only with the machine's own C library.
c_library='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl)\.so.*)$'
cpp_runtime='^lib(stdc\+\+|gcc_s)\.so'

# pack_libraries FOLDER FILE...; packs what the files need.
pack_libraries() {
  local folder=$1 name path
  mkdir -p "$folder/lib/runtime"
  while read -r name _ path; do
    path=${path% (0x*}
    if [[ $name =~ $c_library ]]; then
      continue
    elif [[ $name =~ $cpp_runtime ]]; then
      strip --strip-debug -o "$folder/lib/runtime/$name" "$path" || return
    else
      strip --strip-unneeded -o "$folder/lib/$name" "$path" && chmod u+w "$folder/lib/$name" || return
      patchelf --set-rpath "\$ORIGIN" "$folder/lib/$name" || return
    fi
  done < <(cd "$build/bin" && ldd "${@:2}" | grep -E '^\s*[^/ ]+ => ' | sort -ub -k 1,1)
}

# The latest version of glibc that anything in the folder asks for.
needed_glibc() { grep -rhaoE 'GLIBC_2\.[0-9]+' "$1/bin" "$1/lib" | sort -uV | tail -n 1 | cut -d _ -f 2; }

python_extension() { compgen -G "$build/python/tilewright/_core.*.so"; }

# The scripts that the Python stages run, with the fixtures that they share with the tests, and the package if it is built.
pack_python() {
  local folder=$1/python extension packed
  mkdir -p "$folder" && (cd "$root" && find bench/serving.py tests/{gpu,engine,python,support} -maxdepth 1 \
    -name '*.py' ! -name '*_test.py' ! -name conftest.py -exec cp --parents -t "$folder" {} +) || return
  # Otherwise any installed package of this name would come first.
  touch "$folder/tests/__init__.py"
  extension=$(python_extension) || return 0
  packed=$folder/tilewright/${extension##*/}
  cp -r "$root/python/tilewright" "$folder" && find "$folder" -name __pycache__ -prune -exec rm -r {} + &&
    strip -o "$packed" "$extension" && patchelf --force-rpath --set-rpath "\$ORIGIN/../../lib" "$packed"
}

pack_peers() {
  local archive
  archive=$(peers_archive)
  if [[ -f $archive ]]; then
    mkdir "$1/peers" && cp "$archive" "$1/peers"
  else
    say "no peers are packed; to take them along, first run tools/gpu-check fetch"
  fi
}

pack_programs() {
  local folder=$1 name mpi extension
  mkdir -p "$folder/bin" "$folder/scripts" || return
  for name in "${packed_programs[@]}"; do
    strip -o "$folder/bin/$name" "$build/bin/$name" || return
    patchelf --set-rpath "\$ORIGIN/../lib" "$folder/bin/$name" || return
  done
  mapfile -t mpi < <(open_mpi_files)
  if ((${#mpi[@]})); then pack_open_mpi "$folder" "${mpi[@]}" || return; fi
  mapfile -t extension < <(python_extension)
  pack_libraries "$folder" "${packed_programs[@]}" "${mpi[@]}" "${extension[@]}" &&
    pack_python "$(cd "$folder" && pwd)" &&
    cp "$here/gpu-check" "$root/LICENSE" "$folder" &&
    cp -rL "$here/scripts/common.sh" "$here/scripts/gpu_check" "$folder/scripts" || return
  echo "Packed from $(git -C "$root" describe --always --dirty 2>/dev/null || echo "a copy outside git")" \
    "for $(uname -m) with glibc $(needed_glibc "$folder") or later" >"$folder/VERSION"
}

# pack_kernels FOLDER TARGET
pack_kernels() {
  local tier compile=(env "TILEWRIGHT_CACHE_DIR=$1/cache" "$build/bin/tilewright" compile --target "$2" --file -)
  say "compiling for $2"
  problems_of small edges large benchmarks | "${compile[@]}" >/dev/null &&
    problems_of small edges large | "${compile[@]}" --tier portable >/dev/null || return
  # These tiers serve neither every target nor every problem; the checks tell that from a kernel that is missing.
  for tier in matrix hopper; do problems_of small edges large | "${compile[@]}" --tier "$tier" &>/dev/null || true; done
}

# Packing again replaces a packed folder, but never anything else.
make_room() {
  if [[ -f $1/VERSION && -f $1/gpu-check && -d $1/bin ]]; then
    rm -rf "${1:?}"/{bin,lib,scripts,python,peers,cache,kernels.tar.gz}
  elif [[ -e $1 && -n $(ls -A "$1") ]]; then
    refuse_usage "'$1' is neither empty nor an earlier pack"
  fi
  mkdir -p "$1/bin" && touch "$1/VERSION" "$1/gpu-check" && chmod +x "$1/gpu-check"
}

pack_command() {
  local folder='' targets=() target name bytes
  while (($#)); do
    case $1 in
      --target) [[ -n ${2:-} ]] || refuse_usage "$1 needs a value" ;;&
      --target) targets+=("$2") && shift ;;
      -h | --help) show_help && exit ;;
      -*) refuse_usage "unknown argument '$1'" ;;
      *) [[ -z $folder ]] || refuse_usage "pack takes one folder" ;;&
      *) folder=$1 ;;
    esac
    shift
  done
  folder=${folder:-$root/dist/gpu-check}
  [[ ! -d $here/bin ]] || die "pack works in a checkout, and this is a packed folder"
  use_installed_tools
  for name in "${packed_programs[@]}"; do
    [[ -x $build/bin/$name ]] || die "$build/bin/$name is not built; run tools/setup --dev"
  done
  have patchelf || die "pack needs patchelf; run tools/setup --dev"

  { make_room "$folder" && pack_programs "$folder"; } || die "could not pack into $folder"
  # A machine with no compiler can't run the peers either, and both together would pass the limit.
  if ((${#targets[@]} == 0)); then pack_peers "$folder" || die "could not pack the peers into $folder"; fi
  for target in "${targets[@]}"; do pack_kernels "$folder" "$target" || die "could not compile for $target"; done
  if ((${#targets[@]})); then
    { tar -czf "$folder/kernels.tar.gz" -C "$folder/cache" . && rm -r "$folder/cache"; } ||
      die "could not pack the kernels"
  fi
  bytes=$(du -sb "$folder" | cut -f 1)
  ((bytes < max_packed_megabytes * 1000000)) || die "$folder has $bytes bytes, over the limit of $max_packed_megabytes MB"
  say "$folder is ready ($((bytes / 1000000)) MB). On the GPU machine: $(basename "$folder")/gpu-check run"
}
