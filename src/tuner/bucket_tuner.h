#pragma once

#include <exception>
#include <filesystem>
#include <optional>

#include "configs/config_format.h"
#include "tuner/roofline.h"
#include "tuner/schedule.h"
#include "tuner/workers/compile_pool.h"
#include "tuner/workers/remote_device.h"

namespace tilewright::tuner {

// What became of one bucket.
struct Outcome {
  enum class Kind {
    tuned,        // and stored
    found,        // it had an entry already
    verified,     // on `emu`
    out_of_time,  // with nothing to store
    failed,
  };

  Kind kind;
  Problem problem;
  DeviceInfo device;
  SearchResult result;
  std::optional<Roofline::Bound> bound;  // for the problem that was timed
  std::filesystem::path file;            // that a `tuned` one went to
  std::exception_ptr error;              // of a `failed` one

  bool is_timed() const { return kind == Kind::tuned || kind == Kind::found; }
};

inline bool gives_timings(const DeviceInfo& device) { return device.platform != Platform::emu; }

// The bucket's own entry, if it is valid and was tuned with today's revision of its kernel.
std::optional<TunedEntry> current_entry(const Problem& problem, const DeviceInfo& device, ConfigDatabase& configs);

Outcome outcome_of_entry(const TunedEntry& entry, const Problem& problem, RemoteDevice& device);

// Searches one bucket and stores its result; on `emu`, only verifies. Throws an Error if there can be no result, or
// Stopped.
Outcome tune_bucket(const Schedule::Turn& turn, RemoteDevice& device, CompilePool& pool, ConfigDatabase& configs);

}  // namespace tilewright::tuner
