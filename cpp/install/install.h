// Puts our kernels in libtorch's dispatcher, and switches them on and off.
#pragma once

#include <c10/util/ArrayRef.h>

namespace tchk::install {

struct EntryName {
  const char* op;
  const char* family;
};

// One for each entry of the override table.
c10::ArrayRef<EntryName> entry_names();

// `is_chosen` has a flag for each entry.
void switch_on(c10::ArrayRef<bool> is_chosen, bool fuses, bool verifies);
void switch_off();
bool is_on();

// Serves this thread's calls while it lives, even if we are switched off. The choice is then that
// of `set_default`.
class Serving {
 public:
  Serving();
  ~Serving();
  Serving(const Serving&) = delete;
  Serving& operator=(const Serving&) = delete;

  static bool is_on();

 private:
  bool was_on_;
};
void set_default(c10::ArrayRef<bool> is_chosen, bool fuses, bool verifies);

// These are about the choice that serves this thread. `entries` are those that serve an op, which
// fused kernels leave out if the choice does.
bool may_fuse(c10::ArrayRef<size_t> entries);
bool verifies();

}  // namespace tchk::install
