#include "bench/peers/implementation.h"

#include <nlohmann/json.hpp>
#include <utility>

namespace tilewright::peers {
namespace {

using Json = nlohmann::json;

// A hang costs the whole patience, and one kernel is likely to hang on every shape.
constexpr int kMaxLosses = 2;

Json describe(const SharedCase::Operand& operand) {
  const Tensor& layout = operand.layout;
  const auto extents = [&](const auto& all) { return std::vector<int64_t>(all.begin(), all.begin() + layout.rank); };
  return {{"name", operand.spec.name},
          {"dtype", name_of(layout.dtype)},
          {"shape", extents(layout.shape)},
          {"strides", extents(layout.strides)},
          {"offset", operand.offset}};
}

}  // namespace

// Keeps the JSON library out of the header.
struct Implementation::Reply {
  Json fields;
};

Implementation::Implementation(Description description, const FileDescriptor& operands)
    : description_(std::move(description)), operands_(operands) {}

bool Implementation::has_given_up() { return losses_[op_] >= kMaxLosses; }

void Implementation::start_loading(const Problem& problem, const SharedCase& operands, int copies) {
  op_ = problem.op();
  if (!description_.absent.empty() || has_given_up()) return;
  Json request{{"do", "load"}, {"problem", problem.line()}, {"copies", copies}, {"scalars", operands.inputs().scalars}};
  for (const SharedCase::Operand& operand : operands.operands()) request["operands"].push_back(describe(operand));

  auto patience = description_.patience;
  if (!process_) {
    process_ = std::make_unique<WorkerProcess>(description_.command, operands_);
    patience += description_.time_to_start;
  }
  process_->send(request.dump(), patience);
}

Implementation::Loaded Implementation::finish_loading() {
  if (!description_.absent.empty()) throw Dropped{status::kAbsent, description_.absent};
  if (has_given_up()) {
    throw Dropped{status::kNotRun, fmt::format("it crashed or hung on {} earlier {} problems", kMaxLosses, op_)};
  }
  const Json reply = receive().fields;
  description_.version = reply.at("version");
  return {reply.at("variants").get<std::vector<std::string>>(), reply.value("tolerance", 0.0),
          reply.value("copied_bytes", 0.0)};
}

Timing Implementation::time(const Burst& burst) {
  const Json request{{"do", "time"},
                     {"variant", burst.variant},
                     {"fills", burst.fills},
                     {"warm_launches", burst.warm_launches},
                     {"timed_launches", burst.timed_launches}};
  process_->send(request.dump(), description_.patience);
  const Json reply = receive().fields;
  return {reply.at("device_us"), reply.at("prelude_us"), reply.at("host_us")};
}

void Implementation::run_once(int variant) {
  process_->send(Json{{"do", "check"}, {"variant", variant}}.dump(), description_.patience);
  receive();
}

Implementation::Reply Implementation::receive() {
  try {
    Json reply = Json::parse(process_->receive(), nullptr, false);
    if (!reply.is_object()) throw Dropped{status::kCrashed, "its answer is not a JSON object"};
    if (reply.at("status") != status::kOk) throw Dropped{reply.at("status"), reply.at("reason")};
    return {std::move(reply)};
  } catch (const Dropped& dropped) {
    const bool lost = dropped.status == status::kCrashed || dropped.status == status::kHung;
    if (lost) ++losses_[op_];
    if (dropped.status == status::kAbsent) description_.absent = dropped.reason;
    if (lost || dropped.status == status::kAbsent) process_.reset();
    throw;
  }
}

}  // namespace tilewright::peers
