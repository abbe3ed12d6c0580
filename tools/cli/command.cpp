#include "tools/cli/command.h"

#include <new>

#include "support/error.h"
#include "tools/cli/report/output.h"

namespace tilewright::cli {

ExitStatus status_of(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours != nullptr && ours->kind() == ErrorKind::invalid_input ? ExitStatus::bad_input : ExitStatus::failure;
}

ExitStatus report_error(const std::exception& error) {
  const bool no_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  print_note(fmt::format("tilewright: error: {}", no_memory ? "out of host memory" : error.what()));
  return status_of(error);
}

}  // namespace tilewright::cli
