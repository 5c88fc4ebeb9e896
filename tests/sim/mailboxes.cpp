#include "sim/mailboxes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <set>

#include "sim/settings.h"

namespace cairnn::sim {

// It starts as zeros.
struct Mailboxes::Box {
  std::atomic<int> device_plus_one;  ///< in the box from a rank to itself, once it has joined
  std::atomic<bool> full;
  Intent intent;
  bool last;
  std::size_t bytes;
  std::array<std::byte, 1 << 18> part;
};

bool Intent::matches(const Intent& other) const {
  Kind expected = kind;
  if (kind == Kind::send) expected = Kind::receive;
  if (kind == Kind::receive) expected = Kind::send;
  return other.kind == expected && other.root == root && other.bytes == bytes;
}

std::string Intent::to_string() const {
  constexpr std::array kNames = {"all-reduce", "broadcast", "send", "receive"};
  return std::string(kNames[static_cast<std::size_t>(kind)]) + " of " + std::to_string(bytes) +
         " bytes";
}

Mailboxes::Mailboxes(std::string name, int size, int rank, int device)
    : name_(std::move(name)), size_(size), rank_(rank) {
  const std::size_t bytes = sizeof(Box) * size * size;
  const int file = shm_open(name_.c_str(), O_CREAT | O_RDWR, 0600);
  require(file >= 0 && ftruncate(file, static_cast<off_t>(bytes)) == 0, "no shared memory");
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  require(mapped != MAP_FAILED, "no shared memory");
  boxes_ = static_cast<Box*>(mapped);
  box(rank, rank).device_plus_one = device + 1;
}

Mailboxes::~Mailboxes() {
  munmap(boxes_, sizeof(Box) * size_ * size_);
  shm_unlink(name_.c_str());
}

Mailboxes::Box& Mailboxes::box(int from, int to) const { return boxes_[from * size_ + to]; }

bool Mailboxes::all_joined() {
  std::set<int> devices;
  for (int rank = 0; rank < size_; ++rank) {
    const int device = box(rank, rank).device_plus_one;
    if (device == 0) return false;
    require(devices.insert(device).second, "two NCCL ranks are on one GPU");
  }
  shm_unlink(name_.c_str());  // so that nothing is left if the ranks are killed
  return true;
}

bool Mailboxes::has_mail() const {
  for (int from = 0; from < size_; ++from) {
    if (box(from, rank_).full) return true;
  }
  return false;
}

bool Mailboxes::advance(Transfer& transfer) {
  if (Box& out = box(rank_, transfer.peer); !transfer.all_sent && !out.full) {
    out.intent = transfer.intent;
    out.bytes = std::min(out.part.size(), transfer.out.size() - transfer.sent);
    std::copy_n(transfer.out.data() + transfer.sent, out.bytes, out.part.data());
    transfer.sent += out.bytes;
    out.last = transfer.all_sent = transfer.sent == transfer.out.size();
    out.full = true;
  }
  if (Box& in = box(transfer.peer, rank_); !transfer.all_received && in.full) {
    if (!transfer.intent.matches(in.intent)) {
      violation("mismatched collectives: rank " + std::to_string(rank_) + " is in a " +
                transfer.intent.to_string() + ", and rank " + std::to_string(transfer.peer) +
                " in a " + in.intent.to_string());
    }
    transfer.in.insert(transfer.in.end(), in.part.data(), in.part.data() + in.bytes);
    transfer.all_received = in.last;
    in.full = false;
  }
  return transfer.all_sent && transfer.all_received;
}

}  // namespace cairnn::sim
