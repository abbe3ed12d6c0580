// fuzzer --parser=NAME [libFuzzer's arguments]: gives each input to one parser, as the files that a user would have.
// A parser may refuse an input, but only with a clear error. What it accepts must keep the promises checked here.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>

#include "engine/run/model_problems.h"
#include "engine/weights/checkpoint.h"
#include "plan/registry.h"
#include "support/strings.h"
#include "tests/support/environment.h"
#include "tests/text/random_walk.h"
#include "text/answer_parser.h"
#include "text/chat_template.h"
#include "text/grammar/compile.h"
#include "text/jinja/json.h"
#include "text/parameter_types.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace tilewright {
namespace {

void require(bool holds, std::string_view promise) {
  if (holds) return;
  fmt::print(stderr, "broken promise: {}\n", promise);
  std::abort();
}

const std::filesystem::path& folder() {
  static const test::TemporaryFolder kFolder;
  return kFolder.path();
}

std::filesystem::path write(const char* name, std::string_view contents) {
  std::filesystem::path path = folder() / name;
  // Some file systems go to the disk for a file that is overwritten.
  std::filesystem::remove(path);
  std::FILE* file = std::fopen(path.c_str(), "wb");
  require(file != nullptr, "the temporary folder is writable");
  if (!contents.empty()) std::fwrite(contents.data(), 1, contents.size(), file);
  std::fclose(file);
  return path;
}

// An input may have two parts, with a line of ==== between them.
std::pair<std::string_view, std::string_view> parts_of(std::string_view input, std::string_view second_if_none = "") {
  constexpr std::string_view kDivider = "\n====\n";
  const size_t at = input.find(kDivider);
  if (at == std::string_view::npos) return {input, second_if_none};
  return {input.substr(0, at), input.substr(at + kDivider.size())};
}

std::string safetensors_of(std::string_view header, std::string_view data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)).append(header).append(data);
}

// A header and its data, whose length is filled in. Or else a whole file.
void fuzz_safetensors(std::string_view input) {
  const auto [header, data] = parts_of(input);
  const std::string built = safetensors_of(header, data);
  const std::string_view file = header.size() == input.size() ? input : built;
  for (const StoredTensor& tensor : parse_safetensors(file, "model.safetensors")) {
    require(tensor.bytes.data() >= file.data() && tensor.bytes.end() <= file.end(), "a tensor lies within its file");
    if (!tensor.dtype) continue;
    double bytes = size_of(*tensor.dtype);
    for (const int64_t extent : tensor.shape) bytes *= static_cast<double>(extent);
    require(bytes == static_cast<double>(tensor.bytes.size()), "a tensor has the bytes that its shape calls for");
  }
}

// An index, and the header of its second shard.
void fuzz_index(std::string_view input) {
  const auto [index, header] = parts_of(input);
  write("model.safetensors.index.json", index);
  write("1.safetensors", safetensors_of(R"({"a.weight":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})", "abcd"));
  write("2.safetensors", safetensors_of(header, "abcd"));
  ModelFiles files(folder());
  const Checkpoint checkpoint(files);
  for (const char* name : {"a.weight", "b.weight"}) {
    require(checkpoint.require(name, {"BF16", "F16", "F32"}, {1}, ShapeMatch::exact).bytes.starts_with("ab"),
            "a tensor comes from its shard");
  }
}

void fuzz_config(std::string_view input) {
  write("config.json", input);
  require(!model_problems(folder(), Platform::cuda).empty(), "a model has problems");
}

// A tokenizer.json, a text, and perhaps a tokenizer_config.json.
void fuzz_tokenizer(std::string_view input) {
  const auto [json, rest] = parts_of(input, "It's a  test\n1234 é🙂");
  const auto [sample, settings] = parts_of(rest, "{}");
  write("tokenizer.json", json);
  write("tokenizer_config.json", settings);
  const Tokenizer tokenizer = Tokenizer::load_folder(folder());
  std::vector<TokenId> ids = tokenizer.encode(text::up_to_invalid_utf8(sample), AddSpecialTokens::yes);
  // A model may give any ids, in any order.
  for (const char byte : sample) ids.push_back(byte % 16);
  for (const bool flag : {false, true}) {
    StreamDecoder decoder(tokenizer, {flag, flag});
    for (const TokenId id : ids) require(!text::find_invalid_utf8(decoder.push(id)), "decoding gives UTF-8");
    require(!text::find_invalid_utf8(decoder.finish()), "decoding ends in UTF-8");
  }
}

// A template, and its messages. In braces with no tag, the template is a tokenizer_config.json.
void fuzz_template(std::string_view input) {
  // Few enough that any work which goes uncounted stands out as a timeout.
  constexpr int64_t kSteps = 20'000;
  const auto [source, messages] = parts_of(input, R"([{"role": "user", "content": " Hé\n"}])");
  const bool is_config = source.starts_with("{\"");
  std::filesystem::remove(folder() / (is_config ? "chat_template.jinja" : "tokenizer_config.json"));
  write(is_config ? "tokenizer_config.json" : "chat_template.jinja", source);
  const auto chat = ChatTemplate::load(folder());
  if (chat) require(!text::find_invalid_utf8(chat->render_json(messages, {.max_steps = kSteps})), "a prompt is UTF-8");
}

// What a template has to show its formats, and an answer.
void fuzz_answer(std::string_view input) {
  const auto [source, answer] = parts_of(input, "");
  if (text::find_invalid_utf8(answer)) return;
  const AnswerSyntax syntax{.reasoning = reasoning_format_of(source),
                            .calls = call_format_of(source),
                            .tools = {{"f", {{"s", ParameterType::string}}}}};
  AnswerParser whole(syntax), by_bytes(syntax);
  whole.push(answer);
  for (const char& byte : answer) by_bytes.push({&byte, 1});
  whole.finish();
  by_bytes.finish();
  require(whole.reasoning() == by_bytes.reasoning() && whole.content() == by_bytes.content() &&
              whole.calls() == by_bytes.calls(),
          "cutting an answer changes nothing");
  require(!text::find_invalid_utf8(whole.content()) && !text::find_invalid_utf8(whole.reasoning()),
          "an answer is UTF-8");
  require(syntax.reasoning != nullptr || !whole.calls().empty() || whole.content() == answer, "no text is dropped");
}

// Each byte is a token, and so are a few longer texts. The last is EOS.
const grammar::Vocabulary& small_vocabulary() {
  static const grammar::Vocabulary kVocabulary = [] {
    std::vector<std::string> tokens{R"(\":)", R"(\",\")", "}]", "ab", "10", "é"};
    for (int byte = 0; byte < grammar::kByteValues; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
    const auto eos = static_cast<TokenId>(tokens.size());
    for (TokenId id = 0; id < eos; ++id) tokens[id] = fmt::format(R"("{}": {})", tokens[id], id);
    const std::string json = fmt::format(
        R"({{"decoder": {{"type": "ByteFallback"}}, "model": {{"type": "BPE", "merges": [], "vocab": {{{}}}}}}})",
        join(tokens, ","));
    return grammar::Vocabulary(Tokenizer::load(write("small.json", json)), eos + 1, {eos});
  }();
  return kVocabulary;
}

void fuzz_schema(std::string_view input) {
  constexpr size_t kSteps = 48;
  // A tool's schema is read for its parameters' types even if no grammar is made of it.
  if (input.starts_with('{')) parameter_types_of(JsonValue::parse(input, "schema"));
  const auto rules = grammar::compile({.content = grammar::Schema(jinja::parse_json(input, "schema"), "schema")});
  const grammar::Vocabulary& vocabulary = small_vocabulary();
  const test::Walk walk = test::walk_at_random(rules, vocabulary, input.size(), kSteps);
  require(walk.fault.empty() || walk.fault == test::kLacksLongerToken, walk.fault);
  if (!vocabulary.is_eos(walk.ids.back())) return;
  std::string answer;
  for (const TokenId id : walk.ids) answer += vocabulary.text_of(id);
  try {
    JsonValue::parse(answer, "a whole answer");
  } catch (const Error& error) {
    require(false, error.what());
  }
}

void fuzz_problem(std::string_view input) {
  const std::string line = parse_problem(input).line();
  try {
    require(parse_problem(line).line() == line, "a problem has one spelling");
  } catch (const Error& error) {
    require(false, error.what());
  }
}

void check_refusal(const Error& error, std::string_view input) {
  const std::string_view message = error.what();
  require(error.kind() == ErrorKind::invalid_input || error.kind() == ErrorKind::unsupported, message);
  const auto drives_terminals = [](unsigned char byte) { return byte < ' ' && byte != '\n'; };
  require(std::ranges::none_of(message, drives_terminals), "an error has no control characters");
  require(text::find_invalid_utf8(input) || !text::find_invalid_utf8(message), "an error cuts no character in half");
}

void (*chosen_parser)(std::string_view input) = nullptr;

}  // namespace
}  // namespace tilewright

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer fixes both.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  using namespace tilewright;
  const std::map<std::string_view, decltype(chosen_parser)> parsers = {{"--parser=answer", fuzz_answer},
                                                                       {"--parser=config", fuzz_config},
                                                                       {"--parser=index", fuzz_index},
                                                                       {"--parser=problem", fuzz_problem},
                                                                       {"--parser=safetensors", fuzz_safetensors},
                                                                       {"--parser=schema", fuzz_schema},
                                                                       {"--parser=template", fuzz_template},
                                                                       {"--parser=tokenizer", fuzz_tokenizer}};
  const auto found = *argc > 1 ? parsers.find((*argv)[1]) : parsers.end();
  if (found == parsers.end()) {
    fmt::print(stderr, "usage: fuzzer --parser=NAME [FILE...]; tools/fuzz --help lists the names\n");
    std::_Exit(2);
  }
  chosen_parser = found->second;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  try {
    tilewright::chosen_parser(input);
  } catch (const tilewright::Error& error) {
    tilewright::check_refusal(error, input);
    // Such inputs explore only the JSON library, and would crowd the rest out of the corpus.
    constexpr int kDoNotKeep = -1;
    if (std::string_view(error.what()).find("not valid JSON") != std::string_view::npos) return kDoNotKeep;
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
