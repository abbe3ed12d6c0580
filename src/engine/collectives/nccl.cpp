#include "engine/collectives/nccl.h"

#include <cstdlib>

#include "engine/collectives/nccl_api.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/log.h"
#include "support/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

// Versions are spelled as ncclGetVersion spells them. Older ones lack ncclGetLastError, or capture graphs differently.
constexpr int kOldestVersion = 21400;

std::string version_text(int version) {
  const int per_major = version < 10000 ? 1000 : 10000;
  return fmt::format("{}.{}.{}", version / per_major, version % per_major / 100, version % 100);
}

struct Vendor {
  const char* library;
  const char* variable;
  const char* how_to_install;
  LibrarySearch search;
};

Vendor vendor_of(const DeviceInfo& device) {
  if (device.platform == Platform::cuda) {
    return {"NCCL",
            "TILEWRIGHT_NCCL",
            "install the package libnccl2, or nvidia-nccl-cu12 with pip",
            {.names = {"libnccl.so.2"},
             .companions = {"libnccl.so"},
             .sdk_variables = {"NCCL_HOME", "CUDA_HOME", "CUDA_PATH"},
             .sdk_roots = {"usr/local/cuda", "usr/local/cuda-*", "opt/cuda"},
             .python_packages = {"nvidia/nccl/lib"}}};
  }
  if (device.platform != Platform::hip) fail(ErrorKind::unsupported, "{} has neither NCCL nor RCCL", device.name);
  LibrarySearch search = rocm_search("librccl.so");
  search.names = {"librccl.so.1", "librccl.so"};
  search.python_packages.emplace_back("_rocm_sdk_libraries*/lib");
  return {"RCCL", "TILEWRIGHT_RCCL", "install ROCm's package rccl", search};
}

std::shared_ptr<const NcclApi> load(const Vendor& vendor, const fs::path& path) {
  const SharedLibrary library(path);
  auto api = std::make_shared<NcclApi>();
  int version = 0;
  library.bind(api->get_version, "ncclGetVersion");
  api->get_version.call(&version);
  api->label = fmt::format("{} {}", vendor.library, version_text(version));
  api->path = printable(path.string());
  if (version < kOldestVersion) fail(ErrorKind::unsupported, "{} is only {}", api->path, api->label);
#define TW_BIND(member, symbol) library.bind(api->member, #symbol);
  TW_NCCL_ENTRY_POINTS(TW_BIND)
#undef TW_BIND
  log_at(LogLevel::info, "using {} from {}", api->label, api->path);
  return api;
}

std::shared_ptr<const NcclApi> load_best(const DeviceInfo& device) {
  const Vendor vendor = vendor_of(device);
  Nccl::set_environment();
  const auto named = environment_variable(vendor.variable);
  std::string reasons;
  for (const fs::path& path : named ? std::vector<fs::path>{*named} : find_libraries(vendor.search)) {
    try {
      return load(vendor, path);
    } catch (const Error& error) {
      reasons += fmt::format("\n  {}", error.what());
    }
  }
  fail(ErrorKind::unsupported, "several GPUs need {} {} or later, which was not found; {}, or set {} to its path{}",
       vendor.library, version_text(kOldestVersion), vendor.how_to_install, vendor.variable, reasons);
}

}  // namespace

void NcclApi::raise(std::string_view subject, std::string_view call, int status) const {
  const char* last = last_error.call(nullptr);
  const std::string detail = printable(trim(last == nullptr ? "" : last));
  fail(ErrorKind::device, "{}: {} failed with {}{}{}\n  library: {} from {}", subject, call, error_string.call(status),
       detail.empty() ? "" : ": ", detail, label, path);
}

void Nccl::set_environment() {
  // Otherwise each algorithm takes its buffers when a size first selects it, long after memory has been planned.
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  // On some firmware RCCL refuses to start without this, which HIP reads only once, as it starts.
  setenv("HSA_NO_SCRATCH_RECLAIM", "1", 0);
}

Nccl::Nccl(const DeviceInfo& device) : api_(load_best(device)) {}

std::string Nccl::describe() const { return api_->label; }

std::string Nccl::new_id() const {
  NcclApi::UniqueId id{};
  api_->check("a new communicator", api_->get_unique_id, &id);
  return {id.bytes.begin(), id.bytes.end()};
}

}  // namespace tilewright
