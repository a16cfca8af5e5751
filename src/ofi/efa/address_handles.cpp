#include "ofi/efa/address_handles.hpp"

namespace railyard::ofi::efa {

Status AddressHandles::open(unsigned rail, const Domain& domain) {
  fi_av_attr attributes{};
  attributes.type = FI_AV_TABLE;
  const int code = fi_av_open(domain.get(), &attributes, vectors_.at(rail).out(), nullptr);
  return code == 0 ? Status{} : domain.failure("open an address vector", code);
}

Status AddressHandles::close() {
  Status status;
  for (Owned<fid_av>& vector : vectors_) status.also(vector.close("an address vector"));
  return status;
}

void AddressHandles::hold(const std::function<std::vector<transport::RailAddress>()>& list,
                          const std::function<void()>& body) {
  const std::lock_guard lock(mutex_);
  std::set<std::pair<fid_av*, fi_addr_t>> held;
  for (const auto& [rail, address] : list()) {
    fid_av* const vector = vectors_.at(rail).get();
    fi_addr_t entry = FI_ADDR_NOTAVAIL;
    if (vector != nullptr && fi_av_insert(vector, widen(address).data(), 1, &entry, 0, nullptr) == 1)
      held.emplace(vector, entry);
  }
  body();
  for (auto [vector, entry] : held) {
    if (const int code = fi_av_remove(vector, &entry, 1, 0); code != 0)
      log::warn("libfabric could not release an address handle: " + describe_code(code));
  }
}

}  // namespace railyard::ofi::efa
