#include "jit/hiprtc.h"

#include <algorithm>

#include "support/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

fs::path real_path(const fs::path& path) {
  std::error_code error;
  const fs::path resolved = fs::canonical(path, error);
  return error ? path : resolved;
}

// Every distribution of ROCm puts it beside hipRTC. Empty if it isn't there.
fs::path comgr_beside(const fs::path& hiprtc) {
  const fs::path folder = real_path(hiprtc).parent_path();
  for (const char* name : {"libamd_comgr.so", "libamd_comgr.so.3", "libamd_comgr.so.2"}) {
    std::error_code error;
    if (fs::exists(folder / name, error)) return folder / name;
  }
  return {};
}

// An unsigned integer of the kernel's metadata, which is MessagePack inside an ELF note.
int metadata_figure(std::string_view code, std::string_view key) {
  constexpr unsigned kShortString = 0xa0;
  constexpr unsigned kUint8 = 0xcc;  // the next two tags are for 16 and 32 bits
  const std::string packed_key = static_cast<char>(kShortString | key.size()) + std::string(key);
  const size_t at = code.find(packed_key);
  if (at == std::string_view::npos) fail(ErrorKind::compile, "the code object has no {} in its metadata", key);
  const std::string_view value = code.substr(at + packed_key.size());
  const unsigned tag = static_cast<unsigned char>(value.at(0));
  if (tag < kUint8) return static_cast<int>(tag);
  unsigned figure = 0;
  for (const char byte : value.substr(1, size_t{1} << std::min(tag - kUint8, 2U))) {
    figure = figure << 8 | static_cast<unsigned char>(byte);
  }
  return static_cast<int>(figure);
}

struct HiprtcLibrary {
  explicit HiprtcLibrary(const fs::path& path) {
#define TW_BIND(member, symbol) library.bind(api.member, #symbol);
    {
      const SharedLibrary library(path);
      TW_HIPRTC_ENTRY_POINTS(TW_BIND)
    }
    const fs::path comgr = comgr_beside(path);
    if (comgr.empty()) fail(ErrorKind::unsupported, "there is no libamd_comgr.so beside {}", printable(path.string()));
    read_comgr(SharedLibrary(comgr));

    // hiprtcVersion has said 9.0 for years, but the file is named like libhiprtc.so.6.3.42134.
    const std::string file_name = real_path(path).filename();
    const auto parts = split(file_name, '.');
    if (parts.size() >= 4) label = fmt::format("hipRTC {}.{}", parts[2], parts[3]);
  }

  void read_comgr(const SharedLibrary& library) {
    ComgrApi api;
    TW_COMGR_ENTRY_POINTS(TW_BIND)
#undef TW_BIND
    size_t major = 0;
    size_t minor = 0;
    api.version.call(&major, &minor);
    label = fmt::format("hipRTC with comgr {}.{}", major, minor);
    size_t count = 0;
    api.isa_count.call(&count);
    for (size_t i = 0; i < count; ++i) {
      const char* name = nullptr;
      if (api.isa_name.call(i, &name) == 0) isas.emplace_back(name);
    }
  }

  bool knows(const std::string& arch) const { return std::ranges::count(isas, "amdgcn-amd-amdhsa--" + arch) != 0; }

  RtcCalls api;
  std::string label;
  std::vector<std::string> isas;
};

class Hiprtc : public Compiler {
 public:
  explicit Hiprtc(const fs::path& path)
      : library_(path),
        identity_(fmt::format("hiprtc {} {}", library_fingerprint(path), library_fingerprint(comgr_beside(path)))) {}

  std::string label() const override { return library_.why_unusable() ? "hipRTC" : library_.get().label; }
  std::string location() const override { return library_.path(); }
  std::string identity() const override { return identity_; }

  std::optional<std::string> why_unsuitable(const DeviceInfo& device) const override {
    if (library_.why_unusable()) return library_.why_unusable();
    return why_unknown(device.target);
  }

  Binary compile(const std::string& translation_unit, const Target& target,
                 const std::vector<std::string>& options) const override {
    // hipRTC would crash the process.
    if (const auto reason = why_unknown(target)) throw Error(ErrorKind::unsupported, *reason);
    Binary binary{.code = run_rtc(library_.get().api, label(), translation_unit, options).code, .compiler = label()};
    binary.registers = metadata_figure(binary.code, ".vgpr_count");
    binary.spill_bytes = metadata_figure(binary.code, ".private_segment_fixed_size");
    return binary;
  }

 private:
  std::optional<std::string> why_unknown(const Target& target) const {
    if (library_.get().knows(target.arch)) return std::nullopt;
    return fmt::format("{} doesn't know {}", label(), target.arch);
  }

  LazyLibrary<HiprtcLibrary> library_;
  std::string identity_;
};

}  // namespace

Compilers find_hiprtc() {
  const auto paths = find_rtc_libraries("TILEWRIGHT_HIPRTC", rocm_search("libhiprtc.so"));
  if (paths.empty()) {
    fail(ErrorKind::unsupported,
         "hipRTC was not found; install ROCm 6 or later (or conda-forge's hip-runtime-amd), or set TILEWRIGHT_HIPRTC "
         "to the path of libhiprtc.so");
  }
  return {std::make_shared<Hiprtc>(paths.front())};
}

std::vector<std::string> hiprtc_options(const Target& target) {
  // The vectoriser pairs up sums that lie apart, and spends more moves on that than it saves in multiplications.
  return {"--offload-arch=" + target.arch, "-std=c++20", "-O3", "-fno-slp-vectorize"};
}

}  // namespace tilewright
