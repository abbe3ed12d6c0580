#include "tools/cli/report/output.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "support/error.h"

namespace tilewright::cli {

void print_text(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail(ErrorKind::io, "cannot write to standard output: {}", std::generic_category().message(errno));
  }
}

void print_line(std::string_view line) { print_text(fmt::format("{}\n", line)); }

void print_line(const JsonObject& object) { print_line(object.text()); }

void print_note(std::string_view line) { std::fputs(fmt::format("{}\n", line).c_str(), stderr); }

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)) {
  titles_pending_ = std::ranges::any_of(columns_, [](const Column& column) { return !column.title.empty(); });
}

void Table::add(std::vector<std::string> cells) {
  if (std::exchange(titles_pending_, false)) {
    std::vector<std::string> titles(columns_.size());
    std::ranges::transform(columns_, titles.begin(), &Column::title);
    add(std::move(titles));
  }
  cells.resize(columns_.size());
  for (size_t i = 0; i < cells.size(); ++i) {
    cells[i] = printable(cells[i]);
    columns_[i].width = std::max(columns_[i].width, cells[i].size());
  }
  rows_.push_back(std::move(cells));
}

void Table::print() {
  for (const std::vector<std::string>& cells : std::exchange(rows_, {})) {
    std::string line;
    for (size_t i = 0; i < cells.size(); ++i) {
      const std::string padding(columns_[i].width - cells[i].size(), ' ');
      line += columns_[i].align == Align::left ? cells[i] + padding : padding + cells[i];
      line += "  ";
    }
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string describe_device(const DeviceInfo& device) {
  return printable(fmt::format("{}: {} ({})", device.name, device.label, device.key));
}

std::string format_time(double microseconds) {
  const auto in_unit = [](double value, std::string_view unit) {
    return fmt::format("{:.{}f} {}", value, value < 10 ? 2 : value < 100 ? 1 : 0, unit);
  };
  if (microseconds < 1e3) return in_unit(microseconds, "us");
  return microseconds < 1e6 ? in_unit(microseconds / 1e3, "ms") : in_unit(microseconds / 1e6, "s");
}

}  // namespace tilewright::cli
