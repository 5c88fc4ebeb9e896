#pragma once

// Runs many sequences through a model, each from zero state, a token at a time and in full batches.
// Sequences that have read the same tokens so far are one stream of a batch. So a common prompt is
// read once, and so are the first letters that many lines of a list share.

#include <cstdint>
#include <functional>
#include <span>

#include "cairnn/nn/session.h"

namespace cairnn::lm {

/// What the model expects after some tokens.
struct Forecast {
  std::span<const float> logits;
  /// The softmax of logits / temperature is weights / total, where weights are relative to `peak`,
  /// the largest logit.
  std::span<const float> weights;
  float peak = 0;
  float total = 0;
};

/// Numbered from 0. Neighbours should be alike, since only they can share a stream.
class Sequences {
 public:
  /// In place of a token: the sequence has ended.
  static constexpr std::int32_t kDone = -1;

  virtual ~Sequences() = default;
  virtual std::int64_t count() const = 0;
  virtual std::int32_t first_token(std::int64_t sequence) = 0;
  /// The token to read after `read` others.
  virtual std::int32_t next_token(std::int64_t sequence, std::int64_t read,
                                  const Forecast& forecast) = 0;
};

/// The session is a CharModel's, and the temperature above 0. `after_batch` may be empty.
void walk_prefixes(const Session& session, Sequences& sequences, double temperature,
                   const std::function<void()>& after_batch);

}  // namespace cairnn::lm
