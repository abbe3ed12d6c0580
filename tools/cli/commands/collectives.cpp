#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <future>
#include <set>

#include "backends/open_device.h"
#include "engine/collectives/collective_check.h"
#include "engine/collectives/nccl.h"
#include "support/error.h"
#include "tools/cli/report/output.h"
#include "tools/cli/settings.h"

namespace tilewright::cli {
namespace {

struct Rank {
  std::unique_ptr<Device> device;
  std::unique_ptr<Communicator> communicator;
  std::unique_ptr<CollectiveCheck> check;
};

struct Outcome {
  std::string failure;
  int64_t bytes = 0;
  std::optional<double> time_us;
};

bool is_timed(const CollectiveCase& checked) {
  using Parts = CollectiveCase::Parts;
  return checked.dtype == DType::bf16 && (checked.parts == Parts::equal || checked.parts == Parts::unequal);
}

std::string describe(const CollectiveCase& checked) {
  return fmt::format("{} of {} parts{}", name_of(checked.kind), name_of(checked.parts),
                     checked.from_graph ? " from a graph" : "");
}

// A thread that waits for a peer inside the library can't be stopped, so nothing can be unwound.
[[noreturn]] void give_up(const std::exception& error) { std::_Exit(static_cast<int>(report_error(error))); }

class CollectivesCommand {
 public:
  explicit CollectivesCommand(const CollectivesSettings& settings) : settings_(settings) {}

  ExitStatus run() {
    Nccl::set_environment();
    connect();
    int cases = 0, failures = 0;
    for (const int64_t bytes : std::set{CollectivesSettings::kSmallBytes, settings_.bytes}) {
      for (const bool from_graph : {false, true}) {
        for (const CollectiveCase& checked : collective_cases(bytes, from_graph)) {
          const Outcome outcome = run_case(checked);
          settings_.json ? print_json(checked, outcome) : print_row(checked, outcome);
          ++cases;
          failures += outcome.failure.empty() ? 0 : 1;
        }
      }
    }
    on_every_rank("closing", [&](int r) { ranks_[r].communicator.reset(); });
    print_note(fmt::format("{} of {} cases passed with {} on {}.", cases - failures, cases, library_,
                           join(device_names_, ", ")));
    return failures == 0 ? ExitStatus::success : ExitStatus::failure;
  }

 private:
  int rank_count() const { return static_cast<int>(ranks_.size()); }

  void choose_devices() {
    device_names_ = {device_for_rank(settings_.first_device, 0)};
    for (int r = 1; r != settings_.ranks; ++r) {
      std::string name = device_for_rank(settings_.first_device, r);
      if (name == device_names_[0]) break;
      device_names_.push_back(std::move(name));
    }
  }

  void connect() {
    choose_devices();
    for (const std::string& name : device_names_) ranks_.push_back({.device = open_device(name)});
    const Nccl nccl(ranks_[0].device->info());
    if (rank_count() < settings_.ranks) {
      fail(ErrorKind::unsupported, "--ranks is {}, but each rank needs a GPU of its own, and only {} can be seen",
           settings_.ranks, join(device_names_, ", "));
    }
    library_ = nccl.describe();
    for (const Rank& rank : ranks_) print_note(describe_device(rank.device->info()));
    const std::string id = nccl.new_id();
    on_every_rank("connecting",
                  [&](int r) { ranks_[r].communicator = nccl.connect(*ranks_[r].device, id, rank_count(), r); });
  }

  // Memory is taken and freed only while no rank is in a collective, which in one process could deadlock.
  Outcome run_case(const CollectiveCase& checked) {
    const std::string work = describe(checked);
    on_every_rank(work, [&](int r) {
      Rank& rank = ranks_[r];
      rank.check = std::make_unique<CollectiveCheck>(checked, *rank.device, *rank.communicator, rank_count(), r);
    });
    std::vector<CollectiveCheck::Verdict> verdicts(ranks_.size());
    on_every_rank(work, [&](int r) { verdicts[r] = ranks_[r].check->run(); });
    Outcome outcome{.failure = failure_among(verdicts)};
    if (is_timed(checked) && outcome.failure.empty()) {
      std::vector<double> times(ranks_.size());
      on_every_rank(work, [&](int r) { times[r] = ranks_[r].check->time_us(); });
      outcome.time_us = std::ranges::max(times);
    }
    for (const Rank& rank : ranks_) outcome.bytes = std::max(outcome.bytes, rank.check->bytes());
    on_every_rank(work, [&](int r) { ranks_[r].check.reset(); });
    return outcome;
  }

  // Runs `action` in a thread for each rank. If one fails or takes too long, the program ends.
  void on_every_rank(std::string_view work, const std::function<void(int)>& action) const {
    std::vector<std::future<void>> threads;
    threads.reserve(ranks_.size());
    for (int r = 0; r < rank_count(); ++r) {
      threads.push_back(std::async(std::launch::async, [&, r] {
        try {
          action(r);
        } catch (const std::exception& error) {
          give_up(error);
        }
      }));
    }
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(settings_.patience_seconds);
    for (int r = 0; r < rank_count(); ++r) {
      if (threads[r].wait_until(deadline) == std::future_status::ready) continue;
      give_up(Error(ErrorKind::device, fmt::format("{} has not ended on {} after {} s; NCCL_DEBUG=INFO may show why",
                                                   work, device_names_[r], settings_.patience_seconds)));
    }
  }

  static std::optional<double> gigabytes_per_second(const Outcome& outcome) {
    if (!outcome.time_us || *outcome.time_us <= 0) return std::nullopt;
    return static_cast<double>(outcome.bytes) / *outcome.time_us / 1e3;
  }

  void print_json(const CollectiveCase& checked, const Outcome& outcome) const {
    const bool ok = outcome.failure.empty();
    JsonObject line;
    line.add("library", library_).add("ranks", rank_count()).add("devices", device_names_);
    line.add("collective", name_of(checked.kind)).add("parts", name_of(checked.parts));
    line.add("dtype", name_of(checked.dtype)).add("graph", checked.from_graph).add("bytes", outcome.bytes);
    line.add("ok", ok).add("failure", ok ? std::nullopt : std::optional(outcome.failure));
    print_line(line.add("time_us", outcome.time_us).add("gb_per_s", gigabytes_per_second(outcome)));
  }

  void print_row(const CollectiveCase& checked, const Outcome& outcome) {
    const auto rate = gigabytes_per_second(outcome);
    table_.add({std::string(name_of(checked.kind)), std::string(name_of(checked.parts)),
                std::string(name_of(checked.dtype)), checked.from_graph ? "graph" : "direct",
                std::to_string(outcome.bytes), outcome.time_us ? format_time(*outcome.time_us) : "",
                rate ? fmt::format("{:.1f}", *rate) : "",
                outcome.failure.empty() ? "ok" : "FAILED: " + outcome.failure});
    table_.print();
  }

  const CollectivesSettings& settings_;
  std::string library_;
  std::vector<std::string> device_names_;
  std::vector<Rank> ranks_;
  Table table_{{{"collective", 14},
                {"parts", 7},
                {"dtype"},
                {"call", 6},
                {"bytes", 9, Table::Align::right},
                {"time", 9, Table::Align::right},
                {"GB/s", 7, Table::Align::right},
                {"outcome"}}};
};

}  // namespace

ExitStatus run_collectives(const CollectivesSettings& settings) { return CollectivesCommand(settings).run(); }

}  // namespace tilewright::cli
