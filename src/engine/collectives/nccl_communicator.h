#pragma once

#include <memory>

#include "engine/collectives/communicator.h"
#include "engine/collectives/nccl_api.h"

namespace tilewright {

// See Nccl::connect.
std::unique_ptr<Communicator> connect_with_nccl(std::shared_ptr<const NcclApi> api, Device& device,
                                                const NcclApi::UniqueId& id, int ranks, int rank);

}  // namespace tilewright
