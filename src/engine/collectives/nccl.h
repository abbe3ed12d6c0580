#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/device_info.h"
#include "engine/collectives/communicator.h"

namespace tilewright {

struct NcclApi;

// The vendor's library of collectives: NCCL for `cuda`, and RCCL, which has the same interface, for `hip`.
class Nccl {
 public:
  // Call it before any device is opened, and before other threads begin.
  static void set_environment();

  // Throws `unsupported` if the library is absent or too old.
  explicit Nccl(const DeviceInfo& device);

  // Like "NCCL 2.28.3".
  std::string describe() const;
  // Names a new communicator. One of its ranks makes this, and passes the bytes to the others.
  std::string new_id() const;

  // Waits for the other ranks, each of which has a card of its own, and takes all the device memory that the result
  // needs. The result may outlive this object, but not `device`.
  //
  // Parts that lie end to end on one rank must do so on all. A call is captured on all ranks or on none. Several
  // communicators of one device take turns on one stream. Destroy a communicator after the graphs that hold its calls;
  // that abandons its unfinished calls, and never waits for more than a few seconds.
  std::unique_ptr<Communicator> connect(Device& device, std::string_view id, int ranks, int rank) const;

 private:
  std::shared_ptr<const NcclApi> api_;
};

}  // namespace tilewright
