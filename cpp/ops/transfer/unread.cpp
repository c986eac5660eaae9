#include "cpp/ops/transfer/unread.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <list>
#include <mutex>

#include "cpp/runtime/stream.h"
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

// Only for a list that has arrived.
std::pair<int64_t, int64_t> bounds_of(const ChangeList& listed) {
  const int64_t* ranks = listed.ranks.const_data_ptr<int64_t>();
  return {ranks[0], ranks[1]};
}

Tensor bit_values(const Tensor& like) {
  return like.new_ones({8}, at::kByte)
      .bitwise_left_shift(at::arange(8, like.options().dtype(at::kByte)));
}

void set_flags(const Unread& unread, const ChangeList& listed) {
  const Tensor &flags = unread.flags, &indices = listed.indices, &ranks = listed.ranks;
  if (!listed.event) {
    const auto [start, end] = bounds_of(listed);
    const Tensor positions = indices.slice(0, start, end).to(flags.device());
    flags.copy_(Unread::packed(unread.unpacked().index_fill_(0, positions, true)));
    return;
  }
  // The GPU may not even have counted them yet.
  Launch launch(flags.device());
  runtime::make_stream_wait(flags.device(), *listed.event);
  const auto read = [&](const Tensor& list) {
    launch.adopt_snapshot(list);
    return static_cast<const int64_t*>(launch.read(list));
  };
  runtime::check(kernels::flag_listed(launch.write_as<uint32_t>(flags), read(indices),
                                      indices.numel(), read(ranks), launch.stream()));
  launch.record();
}

bool leaves_none(const ChangeList& listed) {
  const auto [start, end] = bounds_of(listed);
  return end <= listed.indices.numel() || end == start;
}

}  // namespace

Tensor Unread::unpacked() const {
  return flags.unsqueeze(1).bitwise_and(bit_values(flags)).ne(0).view(-1);
}

Tensor Unread::packed(const Tensor& bools) {
  return bools.view({-1, 8}).mul(bit_values(bools)).sum(1, /*keepdim=*/false, at::kByte);
}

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
  // The kernels take whole words.
  if (!flags.defined())
    flags = at::zeros({4 * (base.numel() / 32 + 1)}, base.options().dtype(at::kByte));
  keep_for_current_stream(flags);
  if (copy.dropped.empty()) return copy.unread;
  for (const ChangeList& listed : copy.dropped) set_flags(copy.unread, listed);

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
