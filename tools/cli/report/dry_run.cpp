#include "tools/cli/report/dry_run.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <iterator>

#include "backends/cpu/machine.h"
#include "backends/open_device.h"
#include "core/cards.h"
#include "engine/run/model_problems.h"
#include "support/strings.h"
#include "tools/cli/memory_forecast.h"
#include "tools/cli/report/output.h"

namespace tilewright::cli {
namespace {

constexpr double kGigabyte = 1e9;

std::vector<Card> known_cards() {
  std::vector<Card> cards;
  for (const Target& target : known_targets()) {
    std::ranges::copy_if(cards_of(target.arch), std::back_inserter(cards),
                         [](const Card& card) { return !card.arch.empty(); });
  }
  return cards;
}

DeviceInfo device_of(const Card& card) {
  return describe_gpu(fmt::format("{}-{}cu-{}gb", card.arch, card.compute_units, card.memory_gib));
}

std::string letters_and_digits(std::string_view name) {
  std::string plain = to_lower(name);
  std::erase_if(plain, [](unsigned char c) { return std::isalnum(c) == 0; });
  return plain;
}

// A family's name, such as H100, means its typical card.
bool is_called(const Card& card, const std::string& plain_name) {
  const std::string family = letters_and_digits(split(card.name, ' ').front());
  const bool is_numbered = family.find_first_of("0123456789") != std::string::npos;
  return plain_name == letters_and_digits(card.name) || (is_numbered && plain_name == family);
}

// Of those that have matrix units, since their kernels' workspaces are what a large model meets.
DeviceInfo card_nearest_in_memory(double gigabytes) {
  const auto distance = [&](const Card& card) {
    return std::pair(!target_named(card.arch).supports(Tier::matrix), std::abs(card.memory_gib - gigabytes));
  };
  return device_of(std::ranges::min(known_cards(), {}, distance));
}

DeviceInfo planned_device(const std::string& device, double gigabytes) {
  DeviceInfo present = open_device(device)->info();
  if (gigabytes == 0 || !device.empty() || present.platform != Platform::cpu) return present;
  DeviceInfo guessed = card_nearest_in_memory(gigabytes);
  print_note(fmt::format("Assuming the {}, which is nearest in memory; --card names another.", guessed.label));
  return guessed;
}

}  // namespace

void DryRun::set_card(const std::string& name) {
  std::vector<std::string_view> names;
  for (const Card& known : known_cards()) {
    if (is_called(known, letters_and_digits(name))) {
      card = device_of(known);
      return;
    }
    names.push_back(known.name);
  }
  if (!find_target(to_lower(split(name, '-').front()))) {
    fail(ErrorKind::invalid_input,
         "--card is {}; expected an architecture, a device key such as sm_90a-132cu-80gb, or one of {}",
         in_quotes(name), join(names, ", "));
  }
  card = describe_gpu(name);
}

void DryRun::print(const std::string& model, const std::string& device_name, const Deployment& deployment) const {
  if (!deployment.parallelism.is_one_device()) check_sharding(model, deployment);
  const int64_t processes = deployment.parallelism.processes();
  // A card reports less than the GiB that are printed on it, but no less than as many GB.
  const double stated = gigabytes == 0 && card ? card->target.memory_gib : gigabytes;
  if (stated == 0) cpu::share_cores_among(static_cast<int>(processes));
  const DeviceInfo device = card ? *card : planned_device(device_name, stated);
  const double total = stated != 0 ? stated * kGigabyte : static_cast<double>(device.memory_bytes);
  const MemoryBudget budget{stated != 0 ? "each device" : device.name, total, total, deployment.run.memory_fraction,
                            stated == 0 && device.platform == Platform::cpu ? processes : 1};
  ModelFiles files(model, {}, deployment.revision);
  const ModelConfig config = ModelConfig::read(files, deployment.precision, deployment.config_overrides);
  const MemoryForecast forecast =
      MemoryForecast::of(config, device, with_fitting_context(config, device, deployment, budget), budget);

  const auto& [plans, tightest, pools] = forecast;
  const int64_t tokens = forecast.cache_tokens();
  const std::string weights = config.precision.describe_weights();
  const std::string_view kv_dtype = config.precision.has_fp8_cache() ? "fp8" : name_of(config.precision.dtype());
  const auto right = [](const char* title) { return Table::Column{title, 0, Table::Align::right}; };
  Table table({right("rank"), right("weights"), right("activations"), right("KV cache"), right("KV tokens"),
               right("total"), right("budget")});
  for (int64_t rank = 0; rank < processes; ++rank) {
    const MemoryNeeds& needs = plans[rank % plans.size()].needs;
    const double cache = needs.of_pages(pools) + needs.of_states(pools), sum = needs.total(pools);
    table.add({std::to_string(rank), in_units(needs.weights), in_units(needs.activations), in_units(cache),
               std::to_string(tokens), in_units(sum), in_units(budget.bytes())});
    if (!json) continue;
    JsonObject line;
    line.add("rank", rank).add("weight_bytes", std::llround(needs.weights));
    line.add("activation_bytes", std::llround(needs.activations)).add("cache_bytes", std::llround(cache));
    line.add("cache_tokens", tokens).add("total_bytes", std::llround(sum));
    line.add("state_bytes", std::llround(needs.of_states(pools))).add("state_slots", pools.states);
    line.add("weights", weights).add("kv_dtype", kv_dtype);
    line.add("device_key", device.key).add("context", tightest.limits.context);
    print_line(line.add("budget_bytes", std::llround(budget.bytes())).add("fits", forecast.fits()));
  }
  if (!json) table.print();
  print_note(fmt::format("Weights: {}. KV cache: {}.", weights, kv_dtype));
  if (pools.states > 0) {
    print_note(fmt::format("Of the cache, {} are {} slots for recurrent states.",
                           in_units(tightest.needs.of_states(pools)), pools.states));
  }
  plan_pools(tightest.needs, tightest.wanted, tightest.limits, budget);
  print_note(fmt::format("It fits, with a context of {} tokens. The workspace is that of the kernels for {}.",
                         tightest.limits.context, device.target.arch));
}

}  // namespace tilewright::cli
