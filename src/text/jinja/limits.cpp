#include "text/jinja/limits.h"

#include "support/error.h"

namespace tilewright::jinja {
namespace {

thread_local StepBudget* current_budget = nullptr;

}  // namespace

StepBudget::StepBudget(int64_t steps) : limit_(steps) { current_budget = this; }

StepBudget::~StepBudget() { current_budget = nullptr; }

void spend(size_t steps) {
  StepBudget* budget = current_budget;
  if (budget == nullptr) return;
  budget->spent_ += static_cast<int64_t>(steps);
  if (budget->spent_ > budget->limit_) {
    fail(ErrorKind::unsupported, "rendering is past the limit of {} steps", budget->limit_);
  }
}

void spend_on_search(std::string_view text, std::string_view part) {
  constexpr size_t kPlacesPerStep = 16;
  constexpr size_t kBytesPerPlace = 256;
  if (part.size() > text.size()) return;
  spend((text.size() - part.size()) / kPlacesPerStep * (1 + part.size() / kBytesPerPlace));
}

}  // namespace tilewright::jinja
