// `install` and its kin.
#include "cpp/install/install.h"

#include "cpp/bridge/casts.h"
#include "cpp/install/self_check.h"

namespace tchk::bridge {

rust::Vec<OverrideName> override_names() {
  rust::Vec<OverrideName> names;
  for (const auto& [op, family] : tchk::install::entry_names()) names.push_back({op, family});
  return names;
}

void install(rust::Slice<const bool> is_chosen, bool fuses, bool verifies) {
  tchk::install::switch_on(c10::ArrayRef<bool>(is_chosen.data(), is_chosen.size()), fuses,
                           verifies);
}

void set_default_choice(rust::Slice<const bool> is_chosen, bool fuses, bool verifies) {
  tchk::install::set_default(c10::ArrayRef<bool>(is_chosen.data(), is_chosen.size()), fuses,
                             verifies);
}

void take_gpus_for_untested() { tchk::install::SelfCheck::take_gpus_for_untested(); }

rust::Vec<rust::String> self_checked_ops() {
  rust::Vec<rust::String> ops;
  for (const std::string& op : tchk::install::SelfCheck::ops_compared()) ops.push_back(to_rust(op));
  return ops;
}

void uninstall() { tchk::install::switch_off(); }

bool is_installed() { return tchk::install::is_on(); }

}  // namespace tchk::bridge
