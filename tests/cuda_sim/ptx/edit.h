// Planting faults in PTX as it is loaded, as CUDA_SIM_EDIT asks.
#pragma once

#include "syntax.h"

namespace sim {

// Returns whether any edit is meant for this kernel.
bool apply_edits(EntryText& entry);

}  // namespace sim
