#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace cairnn::sim {

/// What a rank is doing in one exchange with a peer, for the two to compare.
struct Intent {
  enum class Kind : std::uint32_t { all_reduce, broadcast, send, receive };
  Kind kind{};
  std::int32_t root = 0;
  std::uint64_t bytes = 0;

  bool matches(const Intent& other) const;
  std::string to_string() const;
};

/// A message each way between this rank and a peer. Either may be empty, but both must pass.
struct Transfer {
  int peer = 0;
  Intent intent;
  std::vector<std::byte> out;
  std::vector<std::byte> in;

  std::size_t sent = 0;
  bool all_sent = false;
  bool all_received = false;
};

/// Shared memory with a mailbox from each rank to each other, for threads or processes of one host.
/// No call blocks.
class Mailboxes {
 public:
  Mailboxes(std::string name, int size, int rank, int device);
  ~Mailboxes();
  Mailboxes(const Mailboxes&) = delete;
  Mailboxes& operator=(const Mailboxes&) = delete;

  /// Whether every rank has come. Two on one GPU are a violation.
  bool all_joined();
  /// Whether a peer has started an exchange that this rank has not.
  bool has_mail() const;
  /// Moves what can move, and says whether the transfer is complete.
  bool advance(Transfer& transfer);

 private:
  struct Box;
  Box& box(int from, int to) const;

  std::string name_;
  int size_;
  int rank_;
  Box* boxes_;
};

}  // namespace cairnn::sim
