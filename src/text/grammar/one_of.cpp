#include "text/grammar/one_of.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "text/grammar/keywords.h"

namespace tilewright::grammar {
namespace {

using Constants = std::set<std::string>;

// What is surely true of each value that meets a schema.
struct Traits {
  Types types;
  std::optional<Constants> constants;
  std::map<std::string, Constants> tags;  // of an object, by the required property that has them
};

class TraitReader {
 public:
  TraitReader(const Schema& root, Budget& budget) : root_(root), budget_(budget) {}

  Traits read(const Schema& alternative) {
    const Schema schema = resolved(alternative);
    Traits traits{schema["type"] ? types_of(schema) : Types().set(), constants_of(schema)};
    for (const Schema& name : schema["required"].items()) {
      if (auto constants = constants_of(resolved(schema["properties"][name.text()])))
        traits.tags[name.text()] = *constants;
    }
    return traits;
  }

 private:
  static constexpr size_t kCostOfLookup = 256, kCostOfItem = 32;

  Schema resolved(const Schema& schema) {
    const Schema reference = schema["$ref"];
    budget_.spend(kCostOfLookup + (reference ? reference.text().size() : 0));
    Schema target = reference ? root_.follow(reference) : schema;
    // Many references may lead to the same long lists.
    for (const std::string_view key : {"type", "enum", "required"}) {
      if (const Schema list = target[key]; list.value().is<jinja::List>())
        budget_.spend(kCostOfItem * list.value().length());
    }
    return target;
  }

  // None where two spellings could be one value, as with 1 and 1.0.
  std::optional<Constants> constants_of(const Schema& schema) {
    if (!schema["const"] && !schema["enum"]) return std::nullopt;
    Constants constants;
    for (const Schema& each : schema["const"] ? std::vector{schema["const"]} : schema["enum"].items()) {
      if (each.value().is<double>() || type_of(each.value()) >= kArray) return std::nullopt;
      budget_.spend(kCostOfLookup + constants.insert(each.json()).first->size());
    }
    return constants;
  }

  const Schema& root_;
  Budget& budget_;
};

bool exclude_each_other(const Traits& a, const Traits& b, Budget& budget) {
  const auto are_apart = [&](const Constants& some, const Constants& others) {
    return std::ranges::none_of(some, [&](const std::string& constant) {
      budget.spend(8 + constant.size() / 8);
      return others.contains(constant);
    });
  };
  budget.spend(1 + 8 * a.tags.size());
  const Types shared = a.types & b.types;
  if (shared.none() || (a.constants && b.constants && are_apart(*a.constants, *b.constants))) return true;
  return shared == Types().set(kObject) && std::ranges::any_of(a.tags, [&](const auto& tag) {
           return b.tags.contains(tag.first) && are_apart(tag.second, b.tags.at(tag.first));
         });
}

}  // namespace

void check_alternatives_exclude_each_other(const Schema& alternatives, const Schema& root, Budget& budget) {
  std::vector<Traits> earlier;
  for (const Schema& alternative : alternatives.items()) {
    Traits traits = TraitReader(root, budget).read(alternative);
    for (size_t other = 0; other < earlier.size(); ++other) {
      if (exclude_each_other(earlier[other], traits, budget)) continue;
      alternatives.refuse(
          fmt::format("this server can't enforce oneOf where a value might meet two alternatives, as {} and "
                      "{}; use anyOf, or require a property with another const in each",
                      other, earlier.size()),
          ErrorKind::unsupported);
    }
    earlier.push_back(std::move(traits));
  }
}

}  // namespace tilewright::grammar
