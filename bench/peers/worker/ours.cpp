// What lookup selects, or the default of one tier.
#include <algorithm>

#include "bench/peers/protocol.h"
#include "bench/peers/worker/rotation.h"
#include "plan/op.h"
#include "plan/plan.h"
#include "plan/registry.h"
#include "support/environment.h"

namespace tilewright::peers {
namespace {

PlanOptions options_of_tier(Tier tier, const Job& job) {
  if (std::ranges::count(op_of(job.problem).kernels(), tier, &Kernel::tier) == 0) throw Dropped{status::kUnsuited};
  PlanOptions options{.tier = tier, .use_tuned = false, .largest_bucket_only = true};
  const auto candidates = list_candidates(job.problem, job.runtime.info(), job.runtime.configs(), options);
  const bool unsupported =
      std::ranges::none_of(candidates, [](const Candidate& each) { return each.skip_reason.empty(); });
  if (unsupported) throw Dropped{status::kSkipped, candidates.back().skip_reason};
  return options;
}

std::vector<std::span<std::byte>> buffers_of(const Job& job) {
  std::vector<std::span<std::byte>> buffers(job.operands.size());
  std::ranges::transform(job.operands, buffers.begin(), bytes_of);
  return buffers;
}

class Ours final : public Subject {
 public:
  Ours(const Job& job, const PlanOptions& options)
      : plan_(prepare(job.runtime, job.problem, options)),
        rotation_(job, buffers_of(job)),
        workspace_(plan_.device(), plan_.workspace_bytes()),
        views_(job.operands),
        call_{.scalars = job.scalars,
              .workspace = workspace_.data(),
              .workspace_bytes = workspace_.bytes(),
              .stream = job.stream} {
    for (size_t i = 0; i < views_.size(); ++i) call_.operands[i] = views_[i].data != nullptr ? &views_[i] : nullptr;
  }

  Description describe() const override {
    const Candidate& chosen = plan_.buckets().back().chosen();
    return {version(), {fmt::format("{}, {}", chosen.config.text(), name_of(chosen.rung))}};
  }

  void launch(int /*variant*/) override {
    for (size_t i = 0; i < views_.size(); ++i) views_[i].data = rotation_.address(i);
    plan_.launch(call_);
  }

  void advance() override { rotation_.advance(); }

  void run_once(int variant) override {
    for_each_output(&Rotation::upload);
    launch(variant);
    for_each_output(&Rotation::download);
  }

 private:
  void for_each_output(void (Rotation::*transfer)(size_t) const) const {
    for (size_t i = 0; i < views_.size(); ++i) {
      if (plan_.signature().operands[i].access != Access::read) (rotation_.*transfer)(i);
    }
  }

  Plan plan_;
  Rotation rotation_;
  DeviceBuffer workspace_;
  std::vector<Tensor> views_;
  Call call_;
};

}  // namespace

std::unique_ptr<Subject> make_ours(const std::string& name, const Job& job) {
  if (name == "selected") return std::make_unique<Ours>(job, PlanOptions{.largest_bucket_only = true});
  return std::make_unique<Ours>(job, options_of_tier(parse_tier(name), job));
}

}  // namespace tilewright::peers
