#include "capi/handles.h"

#include <span>

#include "backends/open_device.h"
#include "capi/boundary.h"
#include "plan/registry.h"
#include "support/environment.h"
#include "support/log.h"
#include "support/strings.h"

using namespace tilewright;
using capi::dereference;
using capi::guarded;

namespace {

static_assert(TW_LOG_DEBUG == static_cast<int>(LogLevel::debug) && TW_LOG_INFO == static_cast<int>(LogLevel::info) &&
              TW_LOG_WARNING == static_cast<int>(LogLevel::warning) &&
              TW_LOG_ERROR == static_cast<int>(LogLevel::error));

bool is_set(const char* text) { return text != nullptr && *text != '\0'; }

PlanOptions read_options(const tw_prepare_options* given) {
  PlanOptions options;
  if (given == nullptr) return options;
  const tw_prepare_options fields = capi::read_struct(given, {"tw_prepare", "options"});
  if (is_set(fields.tier)) options.tier = parse_tier(fields.tier);
  if (is_set(fields.config)) options.config = Config::parse(fields.config);
  return options;
}

void describe_buckets(tw_plan& handle) {
  const auto keep = [&](std::string_view text) { return handle.bucket_strings.emplace_back(text).c_str(); };
  for (const PlannedBucket& planned : handle.plan.buckets()) {
    const Candidate& chosen = planned.chosen();
    std::vector<const tw_skipped_rung*>& skipped = handle.skipped_lists.emplace_back();
    for (const Candidate& each : std::span(planned.tried).first(planned.tried.size() - 1)) {
      skipped.push_back(&handle.skipped_rungs.emplace_back(tw_skipped_rung{
          sizeof(tw_skipped_rung), keep(name_of(each.rung)), keep(each.config.text()), keep(each.skip_reason)}));
    }
    skipped.push_back(nullptr);
    handle.buckets.push_back({.struct_size = sizeof(tw_bucket),
                              .limit = planned.bucket.limit,
                              .tier = keep(name_of(chosen.kernel->tier())),
                              .rung = keep(name_of(chosen.rung)),
                              .config = keep(chosen.config.text()),
                              .problem = keep(planned.bucket.problem.line()),
                              .skipped = skipped.data()});
  }
}

}  // namespace

const char* tw_version() { return version(); }

tw_status tw_set_log_callback(tw_log_callback callback, void* user_data) {
  return guarded([&] {
    const auto sink = [callback, user_data](LogLevel level, const std::string& message) {
      callback(static_cast<tw_log_level>(level), message.c_str(), user_data);
    };
    set_log_sink(callback != nullptr ? LogSink(sink) : LogSink());
  });
}

tw_status tw_list_devices(tw_device_visitor visit, void* user_data) {
  return guarded([&] {
    dereference(visit, {"tw_list_devices", "visit"});
    for (const DeviceListing& listing : list_devices()) {
      if (listing.unusable.empty()) visit(listing.info.name.c_str(), user_data);
    }
  });
}

tw_status tw_device_open(const char* name, tw_device** device) {
  return guarded([&] {
    dereference(device, {"tw_device_open", "device"}) = nullptr;
    const auto runtime = std::make_shared<Runtime>(name != nullptr ? name : "");
    *device = new tw_device{runtime, std::make_shared<BadIndexReport>(runtime->device())};
  });
}

void tw_device_close(tw_device* device) { delete device; }

const char* tw_device_name(const tw_device* device) {
  return device != nullptr ? device->runtime->info().name.c_str() : "";
}

tw_dtype tw_device_fp8_dtype(const tw_device* device) {
  return device != nullptr ? capi::to_public(device->runtime->info().target.fp8_format) : 0;
}

tw_status tw_device_check_indices(tw_device* device) {
  return guarded([&] {
    const tw_device& opened = dereference(device, {"tw_device_check_indices", "device"});
    raise_bad_indices(*opened.report->counts(), opened.runtime->device());
  });
}

tw_status tw_prepare(tw_device* device, const char* problem, const tw_prepare_options* options, tw_plan** plan) {
  return guarded([&] {
    dereference(plan, {"tw_prepare", "plan"}) = nullptr;
    const std::shared_ptr<Runtime>& runtime = dereference(device, {"tw_prepare", "device"}).runtime;
    const Problem parsed = parse_problem(&dereference(problem, {"tw_prepare", "problem"}));
    std::unique_ptr<tw_plan> handle(
        new tw_plan{runtime, device->report, prepare(*runtime, parsed, read_options(options)), parsed.line()});
    describe_buckets(*handle);
    *plan = handle.release();
  });
}

void tw_plan_destroy(tw_plan* plan) { delete plan; }

const char* tw_plan_problem(const tw_plan* plan) { return plan != nullptr ? plan->problem.c_str() : ""; }

size_t tw_plan_workspace_bytes(const tw_plan* plan) { return plan != nullptr ? plan->plan.workspace_bytes() : 0; }

tw_status tw_plan_shape(const tw_plan* plan, const char* operand, int32_t* rank, int64_t* shape) {
  static_assert(TW_MAX_RANK == kMaxRank);
  return guarded([&] {
    const Signature& signature = dereference(plan, {"tw_plan_shape", "plan"}).plan.signature();
    const capi::Argument argument{"tw_plan_shape", "operand"};
    const std::string_view name = &dereference(operand, argument);
    const auto spec = std::ranges::find(signature.operands, name, &OperandSpec::name);
    if (spec == signature.operands.end() || !spec->present) {
      argument.refuse(fmt::format("is {}, but there is none of that name in {}", in_quotes(name), plan->problem));
    }
    dereference(shape, {"tw_plan_shape", "shape"});
    dereference(rank, {"tw_plan_shape", "rank"}) = static_cast<int32_t>(spec->dims.size());
    std::ranges::transform(spec->dims, shape, [&](const Dim& dim) { return dim.extent(signature.bounds); });
  });
}

const tw_bucket* tw_plan_bucket(const tw_plan* plan, size_t index) {
  return plan != nullptr && index < plan->buckets.size() ? &plan->buckets[index] : nullptr;
}
