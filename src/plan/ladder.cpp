#include "plan/ladder.h"

#include <algorithm>

#include "plan/op.h"
#include "plan/registry.h"
#include "plan/tuned_bucket.h"
#include "support/strings.h"

namespace tilewright {
namespace {

constexpr int kMaxThreadsPerBlock = 1024;

class Ladder {
 public:
  Ladder(const Problem& problem, const DeviceInfo& device, const PlanOptions& options)
      : op_(op_of(problem)), problem_(problem), device_(device), options_(options) {}

  Candidate requested() const { return candidate(Rung::requested, *options_.config); }

  Candidate tuned(const TunedMatch& match) const {
    Candidate result = candidate(match.rung, match.entry.config);
    result.entry = match.entry;
    return result;
  }

  bool offer_tuned(ConfigDatabase& configs, const CandidateTaker& take) const {
    const bool applies = options_.use_tuned && op_.is_tunable(problem_);
    std::vector<TunedMatch> matches;
    if (applies) {
      matches = configs.lookup(device_.key, op_.name(), lookup_key_of(problem_, device_.target),
                               [this](const std::string& line) { return read_key(line); });
      prefer_own_alignment(matches);
    }
    for (const Rung rung : {Rung::exact, Rung::nearest_shape, Rung::same_arch}) {
      const bool is_empty = std::ranges::find(matches, rung, &TunedMatch::rung) == matches.end();
      if (is_empty && take(nothing(rung, applies ? "no tuned entry" : "tuned entries don't apply"))) return true;
      for (const TunedMatch& match : matches) {
        if (match.rung == rung && take(tuned(match))) return true;
      }
    }
    return false;
  }

  std::vector<Candidate> untuned() const {
    std::vector<Candidate> candidates = defaults_above_portable();
    if (std::optional<Candidate> plain = plain_twin(candidates)) candidates.push_back(std::move(*plain));
    const Kernel* portable =
        first_kernel([&](const Kernel& kernel) { return kernel.tier() == Tier::portable && kernel.is_for(problem_); });
    const Kernel* matrix =
        first_kernel([&](const Kernel& kernel) { return kernel.tier() == Tier::matrix && kernel.is_for(problem_); });
    if (portable != nullptr && !why_excluded(*portable)) {
      if (candidates.empty() && matrix != nullptr)
        candidates.push_back(nothing(Rung::cost_model, *why_excluded(*matrix)));
      candidates.push_back(
          candidate(candidates.empty() ? Rung::cost_model : Rung::portable, {std::string(portable->name())}));
    }
    if (!candidates.empty()) return candidates;
    const std::string tier = options_.tier ? fmt::format("{}-tier ", name_of(*options_.tier)) : "";
    return {nothing(Rung::cost_model, fmt::format("{} has no {}kernel for {}", op_.name(), tier, device_.target.arch))};
  }

 private:
  static Candidate nothing(Rung rung, std::string reason) { return {.rung = rung, .skip_reason = std::move(reason)}; }

  // On `cpu`, where alignments share a bucket, tuning for one must not displace what was measured for another.
  void prefer_own_alignment(std::vector<TunedMatch>& matches) const {
    const auto exact = std::ranges::count(matches, Rung::exact, &TunedMatch::rung);
    if (exact < 2) return;
    const int own = op_.alignment(problem_, device_.target);
    std::stable_partition(matches.begin(), matches.begin() + exact, [&](const TunedMatch& match) {
      return op_.alignment(parse_problem(match.entry.problem), device_.target) == own;
    });
  }

  // In the order of the tiers. Each gives way to a later one that the cost model expects to be faster.
  std::vector<Candidate> defaults_above_portable() const {
    std::vector<Candidate> defaults;
    for (const Kernel* kernel : op_.kernels()) {
      if (kernel->tier() == Tier::portable || why_excluded(*kernel)) continue;
      // Only the last of these tiers must take every problem.
      if (!defaults.empty()) defaults.back().failed = false;
      Candidate latest = candidate(Rung::cost_model, {std::string(kernel->name())});
      for (Candidate& earlier : defaults) {
        if (earlier.skip_reason.empty() && latest.skip_reason.empty()) earlier.skip_reason = why_worse(earlier, latest);
      }
      defaults.push_back(std::move(latest));
    }
    return defaults;
  }

  // The matrix tier's default once more, where its binary may have instructions that plainer ones can stand in for.
  std::optional<Candidate> plain_twin(const std::vector<Candidate>& defaults) const {
    if (!device_.target.features.contain_any(kUnconfirmedFeatures)) return std::nullopt;
    if (defaults.empty() || !defaults.back().skip_reason.empty()) return std::nullopt;
    Candidate twin = defaults.back();
    twin.rung = Rung::plain;
    return twin;
  }

  // Empty if it isn't.
  std::string why_worse(const Candidate& own, const Candidate& other) const {
    if (traits_of(own.kernel->tier()).needs_trial && !op_.is_tunable(problem_)) {
      return "a deterministic plan's bits must not depend on whether a trial process can start";
    }
    // Where both wait for memory, a closer call is noise, and would have a plan's buckets take turns between two tiers.
    constexpr double kClearWin = 0.97;
    const auto own_cycles = own.kernel->estimated_cost(problem_, own.config.params, device_);
    const auto other_cycles = other.kernel->estimated_cost(problem_, other.config.params, device_);
    if (!own_cycles || !other_cycles || *own_cycles < kClearWin * *other_cycles) return {};
    return fmt::format("the cost model expects no clear gain: {:.2f} times the {} tier's time",
                       *own_cycles / *other_cycles, name_of(other.kernel->tier()));
  }

  template <class Predicate>
  const Kernel* first_kernel(const Predicate& wanted) const {
    const auto found = std::ranges::find_if(op_.kernels(), [&](const Kernel* kernel) { return wanted(*kernel); });
    return found == op_.kernels().end() ? nullptr : *found;
  }

  std::optional<LookupKey> read_key(const std::string& line) const {
    try {
      const Problem problem = parse_problem(line);
      if (problem.op() == op_.name()) return lookup_key_of(problem, device_.target);
    } catch (const Error&) {
      return std::nullopt;
    }
    return std::nullopt;
  }

  std::optional<std::string> why_excluded(const Kernel& kernel) const {
    if (!kernel.is_for(problem_)) return fmt::format("{} is not for this problem's formats or mode", kernel.name());
    if (!device_.target.supports(kernel.tier())) {
      return fmt::format("{} has no {} tier", device_.target.arch, name_of(kernel.tier()));
    }
    if (options_.tier && kernel.tier() != *options_.tier) {
      return fmt::format("only the {} tier was asked for", name_of(*options_.tier));
    }
    return std::nullopt;
  }

  // Completes a config with the kernel's defaults, and rules it out if it is stale or invalid.
  Candidate candidate(Rung rung, const Config& config) const {
    Candidate result{.rung = rung, .config = config};
    result.kernel = first_kernel([&](const Kernel& kernel) { return kernel.name() == config.kernel; });
    if (result.kernel == nullptr) {
      result.skip_reason = fmt::format("stale: {} has no kernel {}", op_.name(), in_quotes(config.kernel));
    } else if (auto reason = why_excluded(*result.kernel)) {
      result.skip_reason = std::move(*reason);
    } else {
      const auto is_given = [&](const ParameterSpec& spec) { return config.params.contains(spec.name); };
      // A tuned entry is usually complete, and a cost model takes longer than the rest of a lookup.
      if (!std::ranges::all_of(result.kernel->parameters(), is_given)) {
        result.config.params.merge(result.kernel->default_params(problem_, device_));
      }
      result.skip_reason = why_invalid(*result.kernel, problem_, result.config.params, device_).value_or("");
      // A neighbour's config may simply not fit, but one made for this very bucket should.
      result.failed = !result.skip_reason.empty() && rung != Rung::nearest_shape && rung != Rung::same_arch;
    }
    return result;
  }

  const Op& op_;
  const Problem& problem_;
  const DeviceInfo& device_;
  const PlanOptions& options_;
};

std::optional<std::string> why_unlisted(const Kernel& kernel, const Params& params) {
  const auto specs = kernel.parameters();
  for (const auto& [name, value] : params) {
    const auto spec = std::ranges::find(specs, name, &ParameterSpec::name);
    if (spec == specs.end()) return fmt::format("stale: {} has no parameter {}", kernel.name(), in_quotes(name));
    if (std::ranges::find(spec->values, value) == spec->values.end()) {
      std::vector<std::string> allowed(spec->values.size());
      std::ranges::transform(spec->values, allowed.begin(), [](int64_t each) { return std::to_string(each); });
      return fmt::format("{} is {}; expected one of {}", name, value, join(allowed, ", "));
    }
  }
  for (const ParameterSpec& spec : specs) {
    if (!params.contains(spec.name)) return fmt::format("{} is missing", spec.name);
  }
  return std::nullopt;
}

}  // namespace

std::vector<KernelSource> Candidate::sources(const Problem& problem, const DeviceInfo& device) const {
  std::vector<KernelSource> all = kernel->sources(problem, config.params, device);
  for (KernelSource& source : all) source.is_plain = rung == Rung::plain && source.tier == Tier::matrix;
  return all;
}

std::vector<Bucket> buckets_of(const Problem& problem, const Target& target) {
  const Op& op = op_of(problem);
  const int64_t bound = op.signature(problem, target).bounds[0];
  std::vector<Bucket> buckets;
  if (op.is_tunable(problem)) {
    for (int64_t limit = 1; limit < bound; limit *= 2) buckets.push_back({limit, op.resized(problem, limit)});
  }
  buckets.push_back({bound, problem});
  return buckets;
}

bool offer_candidates(const Problem& problem, const DeviceInfo& device, ConfigDatabase& configs,
                      const PlanOptions& options, const CandidateTaker& take) {
  const Ladder ladder(problem, device, options);
  if (options.config) return take(ladder.requested());
  if (ladder.offer_tuned(configs, take)) return true;
  std::vector<Candidate> untuned = ladder.untuned();
  return std::ranges::any_of(untuned, [&](Candidate& candidate) { return take(std::move(candidate)); });
}

std::vector<Candidate> list_candidates(const Problem& problem, const DeviceInfo& device, ConfigDatabase& configs,
                                       const PlanOptions& options) {
  std::vector<Candidate> candidates;
  offer_candidates(problem, device, configs, options, [&](Candidate candidate) {
    candidates.push_back(std::move(candidate));
    return false;
  });
  return candidates;
}

Candidate exact_candidate(const Problem& problem, const DeviceInfo& device, const TunedEntry& entry) {
  const PlanOptions options;
  return Ladder(problem, device, options).tuned({.entry = entry});
}

std::optional<std::string> why_invalid(const Kernel& kernel, const Problem& problem, const Params& params,
                                       const DeviceInfo& device) {
  const Target& target = device.target;
  if (!target.supports(kernel.tier())) return fmt::format("{} has no {} tier", target.arch, name_of(kernel.tier()));
  if (auto reason = why_unlisted(kernel, params)) return reason;
  if (auto reason = kernel.why_unsupported(problem, params, device)) return reason;
  for (const KernelSource& source : kernel.sources(problem, params, device)) {
    if (source.shared_bytes > target.shared_bytes) {
      return fmt::format("needs {} bytes of shared memory, but {} has {}", source.shared_bytes, target.arch,
                         target.shared_bytes);
    }
    if (source.threads > kMaxThreadsPerBlock) {
      return fmt::format("needs {} threads a block, but the limit is {}", source.threads, kMaxThreadsPerBlock);
    }
  }
  return std::nullopt;
}

}  // namespace tilewright
