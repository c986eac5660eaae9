#include "cpp/ops/transfer/unread.h"

#include <ATen/ops/zeros.h>

#include <list>
#include <mutex>

#include "cuda/transfer/changes.h"

namespace tchk {
namespace {

struct Account {
  BaseId base;
  // Results whose positions are not among the flags yet.
  std::vector<ChangeList> dropped = {};
  Unread unread = {};
};

// It has an account only for a base with unread changes, and so is nearly always empty.
struct Ledger {
  // Never destroyed: results can be dropped while the process exits.
  static Ledger& get() {
    static auto* ledger = new Ledger;
    return *ledger;
  }

  std::list<Account>::iterator find(const BaseId& base) {
    return std::find_if(accounts.begin(), accounts.end(),
                        [&](const Account& account) { return account.base == base; });
  }
  Account& open(const BaseId& base) {
    const auto found = find(base);
    return found != accounts.end() ? *found : accounts.emplace_back(Account{base});
  }

  // Never held while work is queued, so that a drop does not wait.
  std::mutex mutex;
  std::list<Account> accounts;
  uint64_t editions = 0;
};

void set_flags(const Tensor& flags, const ChangeList& listed) {
  const Tensor &indices = listed.indices, &ranks = listed.ranks;
  if (!listed.event) {
    const int64_t* bounds = ranks.const_data_ptr<int64_t>();
    flags.index_fill_(0, indices.slice(0, bounds[0], bounds[1]).to(flags.device()), true);
    return;
  }
  // The GPU may not even have counted them yet.
  Launch launch(flags.device());
  runtime::make_stream_wait(flags.device(), *listed.event);
  const auto read = [&](const Tensor& list) {
    launch.adopt_snapshot(list);
    return static_cast<const int64_t*>(launch.read(list));
  };
  runtime::check(kernels::flag_listed(launch.write_as<bool>(flags), read(indices), indices.numel(),
                                      read(ranks), launch.stream()));
  launch.record();
}

bool leaves_none(const ChangeList& listed) {
  const int64_t* bounds = listed.ranks.const_data_ptr<int64_t>();
  return bounds[1] <= listed.indices.numel() || bounds[1] == bounds[0];
}

}  // namespace

BaseId::BaseId(const Tensor& base)
    : storage(weak_storage(base)),
      dtype(base.scalar_type()),
      offset(base.storage_offset()),
      sizes(base.sizes()),
      strides(base.strides()) {}

bool BaseId::operator==(const BaseId& other) const {
  return storage == other.storage && dtype == other.dtype && offset == other.offset &&
         sizes == other.sizes && strides == other.strides;
}

Unread unread_of(const Tensor& base) {
  Ledger& ledger = Ledger::get();
  std::unique_lock lock(ledger.mutex);
  const auto found = ledger.find(BaseId(base));
  if (found == ledger.accounts.end()) return {};
  // A copy, so that an error below leaves the account as it is.
  Account copy = *found;
  lock.unlock();

  Tensor& flags = copy.unread.flags;
  if (!flags.defined()) flags = at::zeros({base.numel()}, base.options().dtype(at::kBool));
  keep_for_current_stream(flags);
  if (copy.dropped.empty()) return copy.unread;
  for (const ChangeList& listed : copy.dropped) set_flags(flags, listed);

  lock.lock();
  Account& account = ledger.open(copy.base);
  const size_t flagged = std::min(copy.dropped.size(), account.dropped.size());
  account.dropped.erase(account.dropped.begin(), account.dropped.begin() + flagged);
  return account.unread = {flags, ++ledger.editions};
}

void forget_dropped_bases() {
  const std::lock_guard lock(Ledger::get().mutex);
  Ledger::get().accounts.remove_if([](const Account& at) { return at.base.storage.expired(); });
}

Receipt::~Receipt() {
  const std::lock_guard lock(Ledger::get().mutex);
  for (const Item& item : items_) {
    if (!item.base.storage.expired()) Ledger::get().open(item.base).dropped.push_back(item.listed);
  }
}

void Receipt::add(const Tensor& base, ChangeList listed, uint64_t edition) {
  items_.push_back({BaseId(base), std::move(listed), edition});
}

void Receipt::sign() {
  Ledger& ledger = Ledger::get();
  const std::lock_guard lock(ledger.mutex);
  for (const Item& item : items_) {
    const auto account = ledger.find(item.base);
    if (account == ledger.accounts.end() || !account->dropped.empty()) continue;
    // This call has then cleared every flag.
    if (account->unread.edition == item.edition && leaves_none(item.listed)) {
      ledger.accounts.erase(account);
    }
  }
  items_.clear();
}

}  // namespace tchk
