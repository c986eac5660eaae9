// Keeps the process from exiting in the middle of a clean-up.
#pragma once

namespace tchk::runtime {

// Holds the process's exit back until `allow_exit` on the same thread. False if it has begun.
bool delay_exit();
void allow_exit();

}  // namespace tchk::runtime
