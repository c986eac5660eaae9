// Keeps the process from exiting in the middle of a clean-up.
#pragma once

namespace tchk::runtime {

// Holds the process's exit back until `allow_exit` on the same thread. False if it has begun.
bool delay_exit();
void allow_exit();
// Has the exit wait before it runs the handlers that other libraries have registered so far.
void renew_exit_handler();

}  // namespace tchk::runtime
