#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "bench/peers/implementation.h"
#include "bench/peers/pacer.h"
#include "core/device_info.h"
#include "plan/checking/test_case.h"

namespace tilewright::peers {

// How one implementation did on one problem.
struct Outcome {
  std::string name;
  Side side;
  std::string status = status::kOk;
  std::string reason;
  std::string detail;           // what ran: a config, an algorithm, a layout
  std::optional<double> error;  // against the float64 reference
  double copied_bytes = 0;
  Burst burst;
  std::vector<double> samples_us;  // one for each round

  bool ok() const { return status == status::kOk; }
};

// One problem, for every implementation that takes it, on the same inputs.
class Comparison {
 public:
  // Loads, paces and checks each of them. Only those whose result is right go on to be timed.
  Comparison(std::list<Implementation>& roster, const Problem& problem, const SharedCase& operands,
             const DeviceInfo& device);

  // Takes one sample from each, in a new order.
  void run_round();
  // Of those that are present and meant for such problems.
  std::vector<Outcome> outcomes() const;
  int copies() const { return copies_; }

 private:
  struct Participant {
    Implementation& implementation;
    Outcome outcome;
    Implementation::Loaded loaded;
    std::optional<Pacer> pacer;

    // Runs `step` unless it is out already, and takes it out if that fails.
    template <class Step>
    void attempt(const Step& step);
  };

  void pace(Participant& participant, bool queued);
  void check_all(const Problem& problem, const SharedCase& operands);

  int copies_;
  std::vector<Participant> participants_;
  Random random_{0};
};

}  // namespace tilewright::peers
