#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tilewright {

// A function of a library that is loaded at run time.
template <class Signature>
struct EntryPoint {
  Signature* call = nullptr;
  const char* name = "";
};

// A vendor's library. It is never unloaded, since drivers and compilers leave threads and exit handlers behind.
class SharedLibrary {
 public:
  // A bare name is left to the system's loader. Throws `unsupported`, with the loader's reason.
  explicit SharedLibrary(const std::filesystem::path& path);

  // Throws `unsupported` if the library has no such function.
  template <class Signature>
  void bind(EntryPoint<Signature>& entry, const char* name) const {
    entry.name = name;
    bind(entry.call, name);
  }
  template <class Signature>
  void bind(Signature*& function, const char* name) const {
    function = reinterpret_cast<Signature*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  std::filesystem::path path_;
  void* handle_;
};

// The libraries in this process whose file names start with one of `prefixes`, in the order of those.
std::vector<std::filesystem::path> loaded_libraries(const std::vector<std::string>& prefixes);

struct LibrarySearch {
  std::vector<std::string> names;       // of the file, best first
  std::vector<std::string> companions;  // a loaded library whose name starts with one of these marks a folder
  std::vector<std::string> sdk_variables;
  std::vector<std::string> sdk_roots;        // patterns
  std::vector<std::string> python_packages;  // patterns of folders below site-packages
};

// Finds the copies of a library without loading any, best first: beside the companions, in LD_LIBRARY_PATH, the SDKs
// that variables name, TILEWRIGHT_SEARCH_PATH, the program's own prefix, conda and Python environments, and the system.
std::vector<std::filesystem::path> find_libraries(const LibrarySearch& search);

// For a library of ROCm 6 or later, like "libhiprtc.so". All must come from one installation, so they share a search.
LibrarySearch rocm_search(const std::string& name);

// The paths that match a shell pattern, in descending order of name, which mostly puts newer versions first.
std::vector<std::filesystem::path> matching_paths(const std::filesystem::path& folder, const std::string& pattern);

// Tells apart two builds of a library, wherever they lie, without reading all of them. Empty if it can't be read.
std::string library_fingerprint(const std::filesystem::path& path);

}  // namespace tilewright
