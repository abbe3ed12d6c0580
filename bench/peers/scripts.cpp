#include "bench/peers/scripts.h"

#include <fmt/core.h>

#include <span>

#include "support/embedded_file.h"
#include "support/environment.h"
#include "support/strings.h"

namespace tilewright {

std::span<const EmbeddedFile> embedded_scripts();

namespace peers {

Scripts::Scripts() {
  const std::string name = environment_variable("TILEWRIGHT_PYTHON").value_or("python3");
  python_ = find_program(name).value_or("");
  if (python_.empty()) why_unusable_ = fmt::format("{} was not found; set TILEWRIGHT_PYTHON", in_quotes(name));
  for (const EmbeddedFile& file : embedded_scripts()) {
    std::filesystem::create_directories((folder_.path() / file.path).parent_path());
    folder_.write(file.path, file.text);
  }
  // Otherwise any installed package of this name would come first.
  folder_.write("bench/__init__.py", "");
}

std::vector<std::string> Scripts::command(const std::string& module, const std::vector<std::string>& arguments) const {
  // As `python -m` from the folder, without changing what the user's relative paths mean.
  constexpr const char* kRunModule =
      "import runpy, sys; sys.path[0] = sys.argv.pop(1); runpy.run_module(sys.argv.pop(1), run_name='__main__')";
  std::vector<std::string> words{python_, "-c", kRunModule, folder_.path(), "bench.peers." + module};
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

}  // namespace peers
}  // namespace tilewright
