// `install` and its kin.
#include "cpp/install/install.h"

#include "cpp/bridge/casts.h"

namespace tchk::bridge {

rust::Vec<OverrideName> override_names() {
  rust::Vec<OverrideName> names;
  for (const auto& [op, family] : tchk::install::row_names()) names.push_back({op, family});
  return names;
}

void install(rust::Slice<const bool> is_chosen, bool verifies) {
  tchk::install::switch_on(c10::ArrayRef<bool>(is_chosen.data(), is_chosen.size()), verifies);
}

void set_default_choice(rust::Slice<const bool> is_chosen, bool verifies) {
  tchk::install::set_default(c10::ArrayRef<bool>(is_chosen.data(), is_chosen.size()), verifies);
}

void uninstall() { tchk::install::switch_off(); }

bool is_installed() { return tchk::install::is_on(); }

}  // namespace tchk::bridge
