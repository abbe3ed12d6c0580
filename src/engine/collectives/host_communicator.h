#pragma once

#include <functional>
#include <memory>
#include <span>

#include "engine/collectives/communicator.h"
#include "engine/distributed/world.h"

namespace tilewright {

// As World::exchange, with the peers counted within one communicator.
using HostExchange = std::function<void(std::span<const Transfer> sent, std::span<const Transfer> received)>;

// A communicator over the host's memory. Sums are made in fp32 in the order of the ranks, so a value's bits depend on
// neither its place nor the tensor's size. A GPU's tensors are copied to the host and back, which waits for the stream.
std::unique_ptr<Communicator> host_communicator(Device& device, int ranks, int rank, HostExchange exchange);

}  // namespace tilewright
