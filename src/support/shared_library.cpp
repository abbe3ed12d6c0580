#include "support/shared_library.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <utility>

#include "support/environment.h"
#include "support/error.h"
#include "support/strings.h"
#include "support/subprocess.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

using Paths = std::vector<fs::path>;

void append(Paths& paths, const Paths& more) { paths.insert(paths.end(), more.begin(), more.end()); }

Paths paths_in(const std::string& variable) {
  const std::string value = environment_variable(variable.c_str()).value_or("");
  Paths paths;
  for (const std::string_view part : split(value, ':')) {
    if (!part.empty()) paths.emplace_back(part);
  }
  return paths;
}

// Installations that belong to this process. Inside Python, the program's own prefix is the interpreter's.
Paths own_prefixes() {
  Paths prefixes;
  std::error_code error;
  const fs::path program = fs::read_symlink("/proc/self/exe", error);
  if (!error) prefixes.push_back(program.parent_path().parent_path());
  append(prefixes, paths_in("VIRTUAL_ENV"));
  append(prefixes, paths_in("CONDA_PREFIX"));
  // Containers often put an environment on PATH without activating it.
  if (const auto python = find_program("python3")) prefixes.push_back(python->parent_path().parent_path());
  return prefixes;
}

// Where the loader's cache has one of `names`, and where it always searches. dlopen would tell only by loading them.
Paths system_folders(const std::vector<std::string>& names) {
  static const std::string cache = run_program("/sbin/ldconfig", {"-p"}, "/").output;
  Paths folders;
  // Like "libnccl.so.2 (libc6,x86-64) => /usr/local/lib/libnccl.so.2".
  for (const std::string_view line : split(cache, '\n')) {
    const auto lists = [&](const std::string& name) { return line.ends_with("/" + name); };
    if (std::ranges::any_of(names, lists)) folders.push_back(fs::path(line.substr(line.find('/'))).parent_path());
  }
  append(folders, {"/usr/lib64", "/usr/lib"});
  return folders;
}

Paths folders_to_search(const LibrarySearch& search) {
  Paths folders;
  for (const fs::path& companion : loaded_libraries(search.companions)) folders.push_back(companion.parent_path());
  const auto add_roots = [&](const Paths& roots) {
    for (const fs::path& root : roots) append(folders, {root / "lib64", root / "lib"});
  };
  const auto add_packages = [&](const Paths& sites) {
    for (const fs::path& site : sites) {
      for (const std::string& package : search.python_packages) append(folders, matching_paths(site, package));
    }
  };
  const auto add_python = [&](const Paths& prefixes) {
    for (const fs::path& prefix : prefixes) add_packages(matching_paths(prefix, "lib/python3*/{site,dist}-packages"));
  };

  append(folders, paths_in("LD_LIBRARY_PATH"));
  for (const std::string& variable : search.sdk_variables) add_roots(paths_in(variable));
  // Prefixes and site-packages alike. The Python package lists its own here.
  const Paths listed = paths_in("TILEWRIGHT_SEARCH_PATH");
  add_packages(listed);
  add_roots(listed);
  const Paths prefixes = own_prefixes();
  add_roots(prefixes);
  add_python(prefixes);
  add_packages(paths_in("PYTHONPATH"));
  for (const std::string& pattern : search.sdk_roots) add_roots(matching_paths("/", pattern));
  append(folders, system_folders(search.names));
  for (const fs::path& home : paths_in("HOME")) add_python({home / ".local"});
  add_python({"/usr/local", "/opt/conda"});
  return folders;
}

}  // namespace

SharedLibrary::SharedLibrary(const fs::path& path) : path_(path), handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ != nullptr) return;
  // The loader's reason starts with the file at fault, which may be one that this library needs.
  const std::string reason = dlerror();
  const std::string subject = reason.starts_with(path.string()) ? "" : path.string() + ": ";
  fail(ErrorKind::unsupported, "cannot load {}", printable(subject + reason));
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail(ErrorKind::unsupported, "{} has no function {}", printable(path_.string()), name);
  return address;
}

Paths loaded_libraries(const std::vector<std::string>& prefixes) {
  Paths loaded;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* paths) {
        static_cast<Paths*>(paths)->emplace_back(library->dlpi_name);
        return 0;
      },
      &loaded);
  Paths matches;
  for (const std::string& prefix : prefixes) {
    for (const fs::path& path : loaded) {
      if (path.filename().string().starts_with(prefix)) matches.push_back(path);
    }
  }
  return matches;
}

Paths find_libraries(const LibrarySearch& search) {
  Paths found;
  std::set<std::pair<dev_t, ino_t>> seen;
  const auto is_new = [&](const fs::path& path) {
    struct stat status = {};
    return stat(path.c_str(), &status) == 0 && seen.emplace(status.st_dev, status.st_ino).second;
  };
  for (const fs::path& folder : folders_to_search(search)) {
    if (!is_new(folder)) continue;
    for (const std::string& name : search.names) {
      if (is_new(folder / name)) found.push_back(folder / name);
    }
  }
  return found;
}

LibrarySearch rocm_search(const std::string& name) {
  return {.names = {name + ".7", name + ".6", name},
          .companions = {name, "libamdhip64.so"},
          .sdk_variables = {"ROCM_PATH", "HIP_PATH"},
          .sdk_roots = {"opt/rocm", "opt/rocm-*"},
          .python_packages = {"_rocm_sdk_core/lib", "torch/lib"}};
}

Paths matching_paths(const fs::path& folder, const std::string& pattern) {
  // The folder's name is text, whatever characters it holds.
  std::string escaped;
  for (const char character : (folder / "").string()) {
    if (std::string_view("*?[]{}\\").find(character) != std::string_view::npos) escaped += '\\';
    escaped += character;
  }
  glob_t matches{};
  Paths paths;
  if (glob((escaped + pattern).c_str(), GLOB_BRACE, nullptr, &matches) == 0) {
    paths.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  }
  globfree(&matches);
  std::ranges::reverse(paths);
  return paths;
}

std::string library_fingerprint(const fs::path& path) {
  // The start of an ELF file holds its build id and its symbols' addresses, and the end the size of every section.
  constexpr std::streamoff kSampleBytes = 32 << 10;
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const std::streamoff size = file.tellg();
  if (size <= 0) return {};
  const std::streamoff count = std::min(size, kSampleBytes);
  std::string sample(2 * count, '\0');
  file.seekg(0).read(sample.data(), count);
  file.seekg(size - count).read(sample.data() + count, count);
  return file ? fmt::format("{}-{}", size, hash_text(sample)) : "";
}

}  // namespace tilewright
