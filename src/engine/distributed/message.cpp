#include "engine/distributed/message.h"

#include "support/error.h"

namespace tilewright {

const char* MessageReader::next(size_t count, size_t size) {
  if (count > (bytes_.size() - used_) / size) fail(ErrorKind::internal, "a message between ranks was cut short");
  return bytes_.data() + std::exchange(used_, used_ + count * size);
}

}  // namespace tilewright
