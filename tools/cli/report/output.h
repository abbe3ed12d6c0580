#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "core/device_info.h"
#include "support/json/object.h"
#include "support/strings.h"

namespace tilewright::cli {

// Results go to standard output at once, so that a run which is cut short keeps them. Throws `io` if that fails.
void print_text(std::string_view text);
void print_line(std::string_view line);
void print_line(const JsonObject& object);
// Progress and remarks go to standard error, a line at a time.
void print_note(std::string_view line);

// Aligned columns, under their titles if they have any. Control characters in cells are escaped.
class Table {
 public:
  enum class Align { left, right };

  struct Column {
    std::string title;
    size_t width = 0;  // at least; it keeps rows in line when they are printed one by one
    Align align = Align::left;
  };

  explicit Table(std::vector<Column> columns);

  void add(std::vector<std::string> cells);
  // Prints the rows that were added since the last call.
  void print();

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
  bool titles_pending_ = false;
};

// Its name, label and key.
std::string describe_device(const DeviceInfo& device);
// Like "12.3 us" or "4.56 ms".
std::string format_time(double microseconds);

}  // namespace tilewright::cli
