#include "text/grammar/compile.h"

#include <utility>

#include "support/field_error.h"
#include "text/grammar/frame.h"
#include "text/grammar/schema_reader.h"

namespace tilewright::grammar {
namespace {

// A call is an object, perhaps in a list.
constexpr int kNestingAroundArguments = 2;

class Compiler {
 public:
  explicit Compiler(const Constraint& constraint) : constraint_(constraint) {}

  Grammar compile() {
    const CallFormat* format = constraint_.call_format;
    Frame frame{.reasoning = constraint_.reasoning,
                .starts_in_reasoning = constraint_.starts_in_reasoning,
                .value = builder_.add_choice(),
                .allows_text = !constraint_.content && !constraint_.must_call,
                .call_format = format,
                .allows_many_blocks = constraint_.allows_many_calls};
    const bool has_content = constraint_.content && !constraint_.must_call;
    if (has_content) builder_.include(frame.value, needed(reader_.read(*constraint_.content), *constraint_.content, 0));
    if (format != nullptr) frame.calls = calls(*format);
    if (format != nullptr && format->is_unmarked) {
      builder_.include(frame.value, frame.calls);
    } else if (!has_content) {
      frame.value = kNone;
    }
    Nfa nfa(builder_.budget());
    add_frame(nfa, frame);
    Grammar grammar = builder_.finish(nfa);
    for (const auto& [choice, schema, around] : needed_) {
      if (around + grammar.choices[choice].nesting <= kMaxNesting) continue;
      schema.refuse(
          fmt::format("no {} of at most {} levels meets it", around == 0 ? "value" : "object", kMaxNesting - around));
    }
    grammar.marker_tokens = constraint_.marker_tokens;
    return grammar;
  }

 private:
  struct Needed {
    ChoiceId choice;
    Schema schema;
    int nesting_around;
  };

  ChoiceId needed(ChoiceId choice, const Schema& schema, int nesting_around) {
    needed_.push_back({choice, schema, nesting_around});
    return choice;
  }

  ChoiceId calls(const CallFormat& format) {
    const ChoiceId call = builder_.add_choice(), block = builder_.add_choice();
    for (const auto& [name, parameters] : constraint_.tools) {
      const ChoiceId names = builder_.choice_of(builder_.one_of({Schema(name, "").json()}));
      const ChoiceId arguments =
          needed(builder_.objects_of(reader_.read(parameters)), parameters, kNestingAroundArguments);
      // Llama's word for them is "parameters".
      builder_.add_option(call,
                          builder_.object({{names, builder_.one_of({R"("name")"}), true},
                                           {arguments, builder_.one_of({R"("arguments")", R"("parameters")"}), true}}));
    }
    const auto opens_with = [&](std::string_view bracket) {
      return !format.is_unmarked || format.opens.front() == bracket;
    };
    if (opens_with("{")) builder_.include(block, call);
    if (opens_with("[")) {
      const Interval count{1, constraint_.allows_many_calls ? kUnlimited : 1};
      builder_.add_option(block, builder_.array({{.value = call, .repeats = true}}, count));
    }
    return block;
  }

  const Constraint& constraint_;
  Builder builder_;
  SchemaReader reader_{builder_};
  std::vector<Needed> needed_;
};

}  // namespace

std::shared_ptr<const Grammar> compile(const Constraint& constraint) {
  try {
    return std::make_shared<const Grammar>(Compiler(constraint).compile());
  } catch (const FieldError&) {
    throw;
  } catch (const Error& error) {
    (constraint.content ? *constraint.content : constraint.tools.at(0).parameters).refuse(error.what(), error.kind());
  }
}

}  // namespace tilewright::grammar
