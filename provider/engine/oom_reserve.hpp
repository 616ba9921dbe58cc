// Memory that is set aside for when the process runs out, so that no change of state stops half way.
//
// An allocation that fails gives back a part of the reserve and tries again. Until the reserve is whole once
// more, no new object or connection is admitted.
#pragma once

namespace weft::provider {

// Sets aside what is missing. Returns whether the reserve is whole.
bool replenish_oom_reserve();

}  // namespace weft::provider
