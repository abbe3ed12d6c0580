#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

// Values as the bytes that one rank sends another. All ranks run the same program, so a plain struct goes as it is.
namespace tilewright {

template <class T>
concept PlainValue = std::is_trivially_copyable_v<T>;

class MessageWriter {
 public:
  template <PlainValue T>
  MessageWriter& put(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }

  template <class Values>
  MessageWriter& put_list(const Values& values) {
    put<int64_t>(std::ssize(values));
    const auto bytes = std::as_bytes(std::span(values));
    if (!bytes.empty()) bytes_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return *this;
  }

  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

class MessageReader {
 public:
  explicit MessageReader(std::string bytes) : bytes_(std::move(bytes)) {}

  template <PlainValue T>
  T get() {
    T value{};
    std::memcpy(static_cast<void*>(&value), next(1, sizeof value), sizeof value);
    return value;
  }

  template <PlainValue T>
  std::vector<T> get_list() {
    const auto count = get<size_t>();
    const char* first = next(count, sizeof(T));
    std::vector<T> values(count);
    if (count != 0) std::memcpy(static_cast<void*>(values.data()), first, count * sizeof(T));
    return values;
  }

  std::string get_text() {
    const auto count = get<size_t>();
    return {next(count, 1), count};
  }

 private:
  const char* next(size_t count, size_t size);

  std::string bytes_;
  size_t used_ = 0;
};

}  // namespace tilewright
