#pragma once

#include <string>

#include "cairnn/ckpt/plain_pickle.h"
#include "cairnn/text/vocabulary.h"

namespace cairnn::lm {

/// The one numbering of characters in a pickle, whatever it is called. Python 2's undecoded
/// characters make it one of bytes, whatever `unit` is. Throws InputError, naming `origin`.
text::Vocabulary vocabulary_in_pickle(const ckpt::PlainValue& root, const std::string& origin,
                                      text::Unit unit);

}  // namespace cairnn::lm
